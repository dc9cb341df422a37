"""The processes of one moment, and what each has open or mapped."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from shmguard.model.records import FileId, Process, Workload


def one_each(processes: Sequence[Process]) -> list[Process]:
    """The first process of each workload."""
    return list({process.workload: process for process in reversed(processes)}.values())


def oldest_of_each(processes: Iterable[Process]) -> list[Process]:
    return one_each(sorted(processes, key=lambda process: process.start_time or 0))


class ProcessTable:
    """The processes of one moment."""

    def __init__(self, processes: Iterable[Process], silent: Sequence[int] = ()) -> None:
        self.silent = silent  # pids that are missing from it, because they did not answer
        self.by_pid = {process.pid: process for process in processes}
        self.by_uid: dict[int | None, list[Process]] = {}
        self.by_workload: dict[str, list[Process]] = {}
        for process in self.by_pid.values():
            self.by_uid.setdefault(process.uid, []).append(process)
            if process.workload:
                self.by_workload.setdefault(process.workload.name, []).append(process)

    def has(self, process: Process) -> bool:
        return process.pid in self.by_pid and self.by_pid[process.pid].is_same(process)

    def members(self, workload: Workload) -> list[Process]:
        named = self.by_workload.get(workload.name, ())
        return [process for process in named if workload.is_same(process.workload)]

    def main_process(self, workload: Workload) -> list[Process]:
        """The one to name it by, if any runs: the oldest, but not root's step daemon in a job."""
        return sorted(self.members(workload), key=lambda process: process.uid == 0)[:1]


@dataclass(slots=True)
class Holdings:
    inodes: dict[int, "array[int]"] = field(default_factory=dict)  # by device
    mapped: dict[int, "array[int]"] = field(default_factory=dict)  # those of them
    gpus: set[str] = field(default_factory=set)  # one device's name for each that it uses
    bare: bool = False  # its exit has got so far that /proc shows none of its memory
    # What it takes to check this reading later, without making it again.
    thread: int = 0
    size: int = 0  # its descriptors and mappings of any kind, which is what a reading costs
    links: dict[int, bytearray] = field(default_factory=dict)  # to each inode, parted by blanks
    other_devices: tuple[int, ...] = ()  # it has files there too, which were not asked for

    @property
    def pins(self) -> bool:
        return bool(self.inodes or self.gpus)


_Index = dict[int, dict[int, tuple[Process, ...]]]


@dataclass
class Holders:
    """What each process has open or mapped."""

    table: ProcessTable
    by_pid: dict[int, Holdings]
    blind_spots: list[str]
    lag: float = 0.0  # a file that a busy process opened in this many seconds may be missing
    _index: _Index | None = None

    def index(self) -> _Index:
        """By device and inode. Files that have the same holders share one tuple."""
        if self._index is not None:
            return self._index
        index: _Index = {}
        for pid, held in self.by_pid.items():
            process, joined = self.table.by_pid[pid], dict[int, tuple[Process, ...]]()
            earlier = []  # kept alive, because `joined` knows them by their id
            for device, inodes in held.inodes.items():
                by_inode = index.setdefault(device, {})
                for inode in inodes:
                    others = by_inode.get(inode, ())
                    if id(others) not in joined:
                        joined[id(others)] = (*others, process)
                        earlier.append(others)
                    by_inode[inode] = joined[id(others)]
        self._index = index  # only now, because another thread may ask meanwhile
        return index

    def of(self, file: FileId) -> tuple[Process, ...]:
        return self.index().get(file[0], {}).get(file[1], ())

    def without(self, uid: int) -> "Holders":
        """As it will be once this user has no process."""
        table = ProcessTable(one for one in self.table.by_pid.values() if one.uid != uid)
        by_pid = {pid: held for pid, held in self.by_pid.items() if pid in table.by_pid}
        return Holders(table, by_pid, self.blind_spots)

    def drop_index(self) -> None:
        """It is large, and is made again if needed."""
        self._index = None
