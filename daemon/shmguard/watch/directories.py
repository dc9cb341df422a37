"""Follows directories, and reads from the mount itself what events do not tell.

Users choose how much there is to read, so the work comes in steps with a bound on each.
"""

import contextlib
import errno
import os
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from itertools import islice

from shmguard import clock
from shmguard.linux import fanotify, tree
from shmguard.linux.events import EventSource
from shmguard.model.records import Entry
from shmguard.watch.names import Directory, NameIndex

STEP_SECONDS = 0.02

_NAMES_A_TURN = 200
_MOST_TRIES = 10  # in a row, at a directory that is not where the ledger has it

# Makes the entry for a name that a scan has found.
MakeEntry = Callable[[Directory, str, os.stat_result], Entry]


class _Scan(Enum):
    """What a scan yields after each turn."""

    GOES_ON = auto()
    AWAITS_EVENTS = auto()
    DONE = auto()


@contextlib.contextmanager
def opened(directory: Directory) -> Iterator[int]:
    if not directory.is_attached:
        raise FileNotFoundError(errno.ENOENT, "it is being moved")
    path = directory.path("")
    with tree.reach(directory.index.mount) as top, tree.closing(tree.open_below(top, path)) as fd:
        yield fd


def status_of(fd: int, base: str) -> os.stat_result | None:
    try:
        return os.lstat(base, dir_fd=fd)
    except FileNotFoundError:
        return None


class Directories:
    """A directory is *followed* while its events can be told by their key, and *attached* while
    it has a place in its mount's index. *Discarding* it ends both, for all below it too.
    """

    def __init__(
        self,
        source: EventSource,
        old_entry: MakeEntry,
        on_vanished: Callable[[Directory, str, Entry], None],
    ) -> None:
        """`old_entry` is for a name that came with no event, `on_vanished` for one that went so."""
        self._source, self._old_entry, self._on_vanished = source, old_entry, on_vanished
        self.by_key: dict[bytes, Directory] = {}
        self._by_filesystem: dict[bytes, Directory] = {}
        self._scans: dict[Directory, Iterator[_Scan]] = {}
        self._unreached: dict[Directory, float] = {}
        self._removed: list[Directory] = []
        self._scan_again: set[Directory] = set()
        self._awaits_events = False

    @contextlib.contextmanager
    def reading(self, directory: Directory) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failed(directory, error)

    def _failed(self, directory: Directory, error: OSError) -> None:
        if error.errno in tree.NOT_OURS:
            self._try_later(directory)
        elif error.errno in tree.FOR_NOW:
            self._unreached[directory] = clock.now()
        else:
            directory.index.trouble = f"a directory cannot be watched ({error.strerror})"

    def _try_later(self, directory: Directory) -> None:
        """Its path is wrong until we have read of a rename above it."""
        if directory.parent and directory.tries < _MOST_TRIES:
            directory.tries += 1
            self._unreached[directory] = clock.now()

    def add(self, index: NameIndex) -> None:
        """Raises OSError if the mount is gone or cannot be watched."""
        with opened(index.top) as fd:
            key = self._source.watch(fd, top=True)
        self.follow(index.top, key)
        if index.mount.whole and self._source.sees_pids:
            self._by_filesystem[key[: fanotify.FSID_BYTES]] = index.elsewhere
        self.rescan([index])

    def drop(self, index: NameIndex) -> None:
        self._by_filesystem = {k: f for k, f in self._by_filesystem.items() if f.index is not index}
        self._scan_again.discard(index.top)
        self.discard(index.elsewhere)
        self.discard(index.top)

    def catch_all_for(self, key: bytes) -> Directory | None:
        """Where to put an event from a watched filesystem whose directory is not known."""
        return self._by_filesystem.get(key[: fanotify.FSID_BYTES])

    def follow(self, directory: Directory, key: bytes) -> None:
        if directory.key != key:
            self._unfollow(directory)
        if (former := self.by_key.get(key, directory)) is not directory:
            former.key = None  # it was moved, and we have not seen that
            self._try_later(former)
        directory.key, self.by_key[key] = key, directory

    def _unfollow(self, directory: Directory) -> None:
        if directory.key is not None:
            del self.by_key[directory.key]
            self._source.forget(directory.key)
            directory.key = None

    def discard(self, top: Directory) -> None:
        for directory in top.tree():
            self._scans.pop(directory, None)
            self._unreached.pop(directory, None)
            self._unfollow(directory)
            directory.directories.clear()
            for base in list(directory.entries):
                directory.pop(base)
            directory.entries.clear()  # frees the table, without waiting for the garbage collector

    def attach(
        self,
        parent: Directory,
        base: str,
        make_entry: MakeEntry,
        *,
        moved: Directory | None = None,
        token: bytes = b"",
    ) -> None:
        """For a directory that was made, with its event's token, or moved here."""
        if moved and (moved.index is not parent.index or parent.is_within(moved)):
            self.discard_soon(moved)
            moved = None
        key = token if self._source.tokens_are_keys else b""
        if moved or key:  # otherwise a scan may have found this same directory first
            parent.detach(base)
        if tree.is_too_deep(parent.path(base)) or parent is parent.index.elsewhere:
            if moved:
                self.discard_soon(moved)
            return
        directory = parent.directories.setdefault(base, moved or Directory(parent.index, parent))
        directory.parent, directory.name = parent, base
        if key:
            self.follow(directory, key)
        elif directory.key is None:
            self._enter(directory, make_entry)

    def discard_soon(self, directory: Directory) -> None:
        """Waits for the end of the batch: a merged event can overtake those from inside it."""
        self._removed.append(directory)

    def end_batch(self) -> None:
        while self._removed:
            self.discard(self._removed.pop())

    def _forget(self, directory: Directory, base: str, *, lost: bool = True) -> None:
        if (entry := directory.pop(base)) and lost:
            self._on_vanished(directory, base, entry)
        if gone := directory.directories.pop(base, None):
            for below in gone.tree() if lost else ():
                for name, entry in below.entries.items():
                    self._on_vanished(below, name, entry)
            self.discard(gone)

    def rescan(self, indexes: Iterable[NameIndex]) -> None:
        """A scan that is under way goes on first, or a lasting storm would let none finish."""
        for index in indexes:
            if index.top in self._scans:
                self._scan_again.add(index.top)
            else:
                index.untracked, index.trouble, index.scanned_at = 0, None, clock.now()
                self._scans[index.top] = self._scan(index.top, self._old_entry)

    def _enter(self, directory: Directory, make_entry: MakeEntry) -> None:
        """Follows a directory at once, as its events are lost until then. `step` scans it."""
        with self.reading(directory), opened(directory) as fd:
            self._watch(directory, fd)
            self._scans[directory] = self._scan(directory, make_entry)

    def _watch(self, directory: Directory, fd: int) -> None:
        with self.reading(directory):
            self.follow(directory, self._source.watch(fd, top=False))

    def _scan(self, start: Directory, make_entry: MakeEntry) -> Iterator[_Scan]:
        began, known = clock.now(), {"": start}
        with self.reading(start), opened(start) as top:
            self._watch(start, top)
            walk = tree.Walk(top)
            for count, (path, status, fd) in enumerate(walk, 1):
                parent, _, base = path.rpartition("/")
                if directory := known.get(parent):
                    entry = directory.entries.get(base)
                    if entry is None or entry.inode not in (0, status.st_ino):
                        entry = make_entry(directory, base, status)
                        directory.put(base, entry)
                    entry.seen, entry.inode = began, status.st_ino
                    if fd is not None and base in directory.entries:
                        below = Directory(directory.index, directory, base)
                        known[path] = directory.directories.setdefault(base, below)
                        self._watch(known[path], fd)
                if count % _NAMES_A_TURN == 0:
                    yield _Scan.GOES_ON
            yield from self._forget_unseen(start, began)
            start.tries = 0

    def _forget_unseen(self, top: Directory, since: float) -> Iterator[_Scan]:
        for directory in top.tree():
            unseen = [base for base, entry in directory.entries.items() if entry.seen < since]
            # An unlink that is still queued needs its entry.
            yield _Scan.AWAITS_EVENTS if unseen else _Scan.GOES_ON
            unseen = [
                b for b in unseen if b in directory.entries and directory.entries[b].seen < since
            ]
            for start in range(0, len(unseen), _NAMES_A_TURN):
                # Asked again, because a rename can carry a name past the walk.
                for base in self._missing(directory, unseen[start : start + _NAMES_A_TURN]):
                    self._forget(directory, base, lost=top.parent is None)
                yield _Scan.GOES_ON

    def forget_missing(self, index: NameIndex, uid: int) -> None:
        """Finds at once which of a user's names are gone. A whole scan may take too long."""
        for directory in index.top.tree():
            owned = [b for b, e in directory.entries.items() if e.uid == uid and not e.is_directory]
            for base in self._missing(directory, owned):
                self._forget(directory, base)

    def _missing(self, directory: Directory, names: list[str]) -> list[str]:
        if not names:
            return []
        try:
            with opened(directory) as fd:
                return [base for base in names if status_of(fd, base) is None]
        except OSError as error:
            self._failed(directory, error)
            return names if error.errno in tree.NOT_OURS else []

    def is_scanning(self, index: NameIndex) -> bool:
        return index.top in self._scans

    @property
    def has_work(self) -> bool:
        """For `step` or `retry`."""
        return bool(self._scans or self._unreached)

    def step(self, *, caught_up: bool = True) -> bool:
        """Whether there is more to scan. `caught_up` says that all events have just been read."""
        until = clock.now() + STEP_SECONDS
        self._awaits_events &= not caught_up
        while self._scans and not self._awaits_events and clock.now() < until:
            # One at a time, because each holds a descriptor for every level that it is in.
            directory, scan = next(iter(self._scans.items()))
            turn = next(scan, _Scan.DONE)
            self._awaits_events = turn is _Scan.AWAITS_EVENTS
            if turn is _Scan.DONE:
                self._scans.pop(directory, None)
                if directory in self._scan_again:
                    self._scan_again.remove(directory)
                    self.rescan([directory.index])
        return bool(self._scans)

    def retry(self, before: float) -> None:
        for directory, failed_at in list(islice(self._unreached.items(), _NAMES_A_TURN)):
            if failed_at < before:
                del self._unreached[directory]
                self._enter(directory, self._old_entry)

    def confirm(self, parent: Directory, base: str, *, same_inode: bool) -> None:
        """The name is a directory's. Without an inode to go by, we may follow an earlier one."""
        if (directory := parent.directories.get(base)) is None:
            self.attach(parent, base, self._old_entry)
        elif not same_inode and directory not in self._scans:
            self._enter(directory, self._old_entry)

    def correct(self, directory: Directory, base: str, status: os.stat_result | None) -> None:
        """The name's events have all come, but out of order."""
        self._forget(directory, base, lost=False)
        added = status and directory.add(base, self._old_entry(directory, base, status))
        if added and directory.entries[base].is_directory:
            self.attach(directory, base, self._old_entry)
