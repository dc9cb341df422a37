"""What is known of the names on one mount."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from shmguard.linux.tree import is_too_deep
from shmguard.model.records import Entry, Mount, Process, Workload
from shmguard.policy.own_files import MOST_NAMES

UNKNOWN_DIRECTORY = "…"  # in a name, for directories that are not followed
# Per user too, so that one user's flood cannot leave another's segments unknown.
MAX_NAMES, MAX_NAMES_PER_USER = 750_000, 250_000
MAX_NESTED, MAX_NESTED_PER_USER = 360_000, MOST_NAMES


class Quota:
    """Bounds the names of one sort that all mounts have together."""

    def __init__(self, most: int, most_per_user: int) -> None:
        self.left, self.most_per_user = most, most_per_user
        self.taken: defaultdict[int | None, int] = defaultdict(int)  # by uid


class Quotas:
    """Libraries' segments are at the top of a mount. A data set must not crowd out its owner's."""

    def __init__(self) -> None:
        self.top = Quota(MAX_NAMES, MAX_NAMES_PER_USER)
        self.nested = Quota(MAX_NESTED, MAX_NESTED_PER_USER)


@dataclass(slots=True, eq=False, repr=False)
class Directory:
    """It knows its parent and not its path, so a rename costs the same however much is in it.

    A subdirectory is detached as soon as its name is removed, or is no longer a directory's. Its
    own event cannot be waited for, because fanotify may have merged that into a later one.
    """

    index: "NameIndex"
    parent: "Directory | None" = None
    name: str = ""
    key: bytes | None = None  # what its events carry, once it is followed
    entries: dict[str, Entry] = field(default_factory=dict)
    directories: dict[str, "Directory"] = field(default_factory=dict)
    tries: int = 0
    _added: int = 0
    _quota: Quota = field(init=False)

    def __post_init__(self) -> None:
        self._quota = self.index.quotas.nested if self.parent else self.index.quotas.top

    def path(self, base: str) -> str:
        above, directory = "", self
        while directory.parent:
            if above and is_too_deep(above[:-1]):  # renames can build what mkdir is refused
                return f"{UNKNOWN_DIRECTORY}/{above}{base}"
            above, directory = f"{directory.name}/{above}", directory.parent
        return above + base

    @property
    def is_attached(self) -> bool:
        """False between the two events of a rename, when its path may be another directory's."""
        directory = self
        while directory.parent and directory.parent.directories.get(directory.name) is directory:
            directory = directory.parent
        return directory.parent is None

    def is_within(self, other: "Directory") -> bool:
        directory: Directory | None = self
        while directory and directory is not other:
            directory = directory.parent
        return directory is other

    def add(self, base: str, entry: Entry) -> bool:
        """For a name that has no entry. False if it is past the quota."""
        quota, uid = self._quota, entry.uid
        if quota.left <= 0 or quota.taken[uid] >= quota.most_per_user:
            self.index.untracked += 1
            return False
        quota.left -= 1
        quota.taken[uid] += 1
        self.entries[base], entry.charged = entry, uid
        if not self._added:
            self.index.grown.append(self)
        self._added += 1
        return True

    def items(self) -> Iterator[tuple[str, Entry]]:
        """For any thread. The copy is flat, as a pair for each name would take five times more."""
        flat: Iterator[Any] = iter(list(chain.from_iterable(self.entries.items())))
        return zip(flat, flat, strict=True)

    def take_new(self) -> list[tuple[str, Entry]]:
        """What was added since the last call and is still here, perhaps with some older names."""
        added, self._added = self._added, 0
        return list(islice(reversed(self.entries.items()), added))

    def put(self, base: str, entry: Entry) -> bool:
        self.pop(base)
        added = self.add(base, entry)
        if not (added and entry.is_directory):
            self.detach(base)
        return added

    def remove(self, base: str) -> Entry | None:
        """For a name that has gone from the mount, whether or not it was within the quota."""
        if (entry := self.pop(base)) is None and self.index.untracked:
            self.index.untracked -= 1
        self.detach(base)
        return entry

    def detach(self, base: str) -> None:
        if directory := self.directories.pop(base, None):
            self.index.on_detached(directory)

    def pop(self, base: str) -> Entry | None:
        entry = self.entries.pop(base, None)
        if entry:
            self._quota.left += 1
            self._quota.taken[entry.charged] -= 1
        return entry

    def tree(self) -> Iterator["Directory"]:
        """This directory and all below it. They may change meanwhile."""
        waiting = [self]
        while waiting:
            directory = waiting.pop()
            waiting += list(directory.directories.values())
            yield directory


class Entries(Mapping[str, Entry]):
    """A mount's entries by path. Any thread may read them."""

    def __init__(self, top: Directory) -> None:
        self._top = top

    def __getitem__(self, path: str) -> Entry:
        directory, (*parents, base) = self._top, path.split("/")
        for name in parents:
            directory = directory.directories[name]
        return directory.entries[base]

    def __iter__(self) -> Iterator[str]:
        return (one.path(base) for one in self._top.tree() for base in list(one.entries))

    def __len__(self) -> int:
        return sum(len(directory.entries) for directory in self._top.tree())


class NameIndex:
    def __init__(
        self,
        mount: Mount,
        quotas: Quotas,
        on_detached: Callable[[Directory], None],
        grown: list[Directory],
    ) -> None:
        self.mount, self.quotas, self.on_detached, self.grown = mount, quotas, on_detached, grown
        self.top = Directory(self)
        self.elsewhere = Directory(self, self.top, UNKNOWN_DIRECTORY)
        self.entries = Entries(self.top)
        self.users: dict[int, tuple[float, Process]] = {}  # recent creators, and when
        self.sharers: dict[int, Process] = {}  # those of the last seconds that made tensors
        self.workloads: set[Workload | None] = set()  # theirs
        # Of names that may become leftovers, one for each workload. `remedies.reclaim` takes them.
        self.makers: dict[Workload | None, Process | None] = {}
        self.families: set[str] = set()  # all that were ever seen here
        self.newest_inode = 0
        self.untracked = 0  # names past the quota
        self.scanned_at = 0.0
        self.trouble: str | None = None

    @property
    def blind_spot(self) -> str | None:
        """Why some names here are not followed."""
        return "it has more names than are tracked" if self.untracked > 0 else self.trouble
