"""The record of each segment, as text that outlives the daemon. It is good for one boot."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import astuple, dataclass, field, replace
from itertools import islice, starmap, zip_longest
from pathlib import Path
from typing import Any

from shmguard import clock
from shmguard.linux import procfs
from shmguard.model.label import Label
from shmguard.model.records import Ending, Life, MountId, Process, Workload
from shmguard.policy.own_files import UNWATCHED
from shmguard.watch.names import NameIndex

FILE_NAME = "creators.json"
FORMAT_VERSION = 1

_ROWS_A_PIECE = 2000


@dataclass
class Creators:
    files: dict[tuple[MountId, str, int], Process] = field(default_factory=dict)  # name and inode
    sysv: dict[int, Process] = field(default_factory=dict)  # by id
    lives: dict[tuple[MountId, int], Life] = field(default_factory=dict)  # by inode


def _boot_id() -> str:
    return procfs.read("/proc/sys/kernel/random/boot_id").strip()


def _shifted(process: Process, seconds: float) -> Process:
    """Start times are stored from boot, because the wall clock may be set between two runs."""
    return replace(process, start_time=process.start_time and process.start_time + seconds)


def _lives(index: NameIndex) -> Iterator[tuple[int, float | None, bool, bool | None]]:
    """Those that have something to tell."""
    for directory in index.top.tree():
        for entry in list(directory.entries.values()):
            if life := entry.life:
                normal = life.ending.as_meant if life.ending else None
                if life.shared_at or life.mapped or normal is not None:
                    yield entry.inode, life.shared_at, life.mapped, normal


def _by_mount(
    indexes: Collection[NameIndex], rows_of: Callable[[NameIndex], Iterator[object]]
) -> Iterator[str]:
    """The items of a JSON list. A large mount comes several times, each with some of its rows."""
    comma = ""
    for index in indexes:
        rows = rows_of(index)
        while piece := list(islice(rows, _ROWS_A_PIECE)):
            yield comma + json.dumps((index.mount.id, piece))
            comma = ", "


def dump(indexes: Collection[NameIndex], sysv: Mapping[int, Process]) -> Iterator[str]:
    """From any thread. In pieces, as the whole would take half as much memory as the ledger."""
    numbers: dict[Process, int] = {}

    def files(index: NameIndex) -> Iterator[tuple[str, int, int]]:
        for directory in index.top.tree():
            for base, entry in directory.items():
                if (maker := entry.maker) and entry.inode:
                    yield directory.path(base), entry.inode, numbers.setdefault(maker, len(numbers))

    yield '{"mounts": ['
    yield from _by_mount(indexes, files)
    yield '], "lives": ['
    yield from _by_mount(indexes, _lives)
    segments = [(key, numbers.setdefault(one, len(numbers))) for key, one in dict(sysv).items()]
    rest = {"version": FORMAT_VERSION, "boot": _boot_id(), "sysv": segments}
    rest["processes"] = list(map(_row, numbers))
    rest["cgroups"] = [one.workload and one.workload.cgroup for one in numbers]
    yield '], "data_watched": true, ' + json.dumps(rest).removeprefix("{")


def _row(process: Process) -> list[object]:
    """After a rollback 0.2.0 reads it, and refuses a longer one. A new field needs a new key."""
    row = list(astuple(_shifted(process, -clock.BOOT_TIME)))
    row[4] = row[4] and row[4][:6]  # the workload, up to its container
    return row


def _process(row: list[Any], cgroup: str | None) -> Process:
    pid, start_time, comm, uid, workload, gid, parent, _, exited = row
    if workload:
        name, life, runtime, label, owner, container = workload
        workload = Workload(name, life, runtime, label and Label(*label), owner, container, cgroup)
    stored = Process(pid, start_time, comm, uid, workload, gid, parent)
    return _shifted(replace(stored, exited=exited), clock.BOOT_TIME)


def load(path: Path) -> Creators:
    """Empty if the file is missing, damaged or from another boot. Less is reaped then."""
    try:
        content = json.loads(path.read_bytes())
        if (content["version"], content["boot"]) != (FORMAT_VERSION, _boot_id()):
            return Creators()
        stored = zip_longest(content["processes"], content.get("cgroups", ()))
        processes = list(starmap(_process, stored))
        files = {
            (tuple(mount_id), name, inode): processes[number]
            for mount_id, rows in content["mounts"]
            for name, inode, number in rows
        }
        endings = {normal: Ending(normal=normal) for normal in (True, False)}
        lives = {
            (tuple(mount_id), inode): Life(shared_at, mapped, endings.get(normal))
            for mount_id, rows in content.get("lives", ())
            for inode, shared_at, mapped, normal in rows
        }
        for mount_id, _, inode in () if content.get("data_watched") else files:  # an older release
            life = lives.setdefault((mount_id, inode), Life())
            life.shared_at = life.shared_at or UNWATCHED
        return Creators(files, {key: processes[number] for key, number in content["sysv"]}, lives)
    except (OSError, ValueError, LookupError, TypeError):
        return Creators()
