"""Finds in the ledger the names that one workload made, so that its epilog walks no mount."""

from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache

from shmguard import clock
from shmguard.model import spelling
from shmguard.model.families import Families
from shmguard.model.order import Order
from shmguard.model.records import HOST, Mount, MountId, Workload
from shmguard.watch.ledger import Ledger
from shmguard.watch.names import Directory, NameIndex

_FIRST_SCAN_SECONDS = 10.0  # half of what the shipped epilog allows


@dataclass
class JobNames:
    """A name that the ledger lacks has no known creator, so a walk would add none to these."""

    mounts: list[Mount] = field(default_factory=list)  # those that matter
    names: dict[MountId, set[str]] = field(default_factory=dict)  # none for one to be walked
    # By device, the inodes of libraries' files whose creator was not seen.
    of_unknown_maker: dict[int, "array[int]"] = field(default_factory=dict)


_IsMeant = Callable[[Workload | None], bool]


def _wait_for_first_scan(ledger: Ledger, is_meant: _IsMeant) -> None:
    """After a restart, it is that scan which gives each name its creator again."""
    deadline, indexes = clock.now() + _FIRST_SCAN_SECONDS, list(ledger.indexes.values())

    def is_scanning() -> bool:
        return any(map(ledger.directories.is_scanning, indexes))

    if is_scanning() and any(is_meant(one.workload) for one in ledger.remembered.values()):
        while is_scanning() and clock.now() < deadline:
            clock.sleep(0.05)


def _search(
    index: NameIndex, is_meant: _IsMeant, families: Families, *, whole_trees: bool
) -> tuple[set[str], "array[int]"]:
    reapable = {name for name, family in families.by_name.items() if family.reap}
    names, unknown, last, is_member = set[str](), array("Q"), None, False
    made: dict[Directory | None, str] = {}  # the job's outermost directory that each lies in
    for directory in index.top.tree():
        if outer := made.get(directory.parent) or made.get(directory):
            made[directory] = outer
        for base, entry in directory.items():
            creator = entry.creator
            if (creator is None or entry.inferred) and entry.family in reapable:
                unknown.extend(() if entry.is_directory else (entry.inode,))
            if creator is not last:
                last, is_member = creator, is_meant(creator.workload if creator else None)
            if is_member and outer not in names:
                family = families.match(name := directory.path(base), entry.is_directory)
                if whole_trees:
                    names.add(name.partition("/")[0])
                elif family.directory and family.reap:  # it goes whole, so all in it counts
                    names.add(min(family.top_of(name), outer or name, key=len))
                elif not entry.is_directory:
                    names.add(outer or name)
                if below := directory.directories.get(base):
                    made[below] = name
    return names, unknown


def find(order: Order, mounts: Iterable[Mount], ledger: Ledger, families: Families) -> JobNames:
    """From any thread but the loop's."""
    found, means = JobNames(), cache(spelling.means)

    def is_meant(one: Workload | None) -> bool:
        return one is not None and (
            order.workload == one.name or means(order.workload, one.name, one.known_as)
        )

    _wait_for_first_scan(ledger, is_meant)
    for mount in mounts:
        index = ledger.indexes.get(mount.id)
        names, unknown = set[str](), array("Q")
        if index:
            names, unknown = _search(index, is_meant, families, whole_trees=order.own_files)
        if names or mount.scope == HOST or mount.shared or is_meant(mount.workload):
            found.mounts.append(mount)
            found.of_unknown_maker.setdefault(mount.device, array("Q")).extend(unknown)
            if not (order.now and is_meant(mount.workload)):  # there, --now needs no creator
                found.names[mount.id] = names
    return found
