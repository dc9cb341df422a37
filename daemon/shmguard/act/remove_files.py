"""Deletes files as root, in directories that any user can write to.

Whatever has changed since it was listed, is in use, or lies behind a link or a mount stays, and so
does the rest of its directory. Linux deletes by name, and a name can pass to another file, so:

1. Every file and its lease are checked with nothing touched. The caller records what will go.
2. The file, or the whole directory, is moved aside. If that was another file, it is put back.
3. A pause lets an open arrive that had already found the name.
4. The inode and the lease are checked again, and the file is unlinked.

What a user may try meanwhile, and why it fails:

A symlink in a directory's place   Each step opens by descriptor, with O_NOFOLLOW.
A bind mount in the tree           No step leads to another mount id.
Deep nesting                       The walk stops at tree.MAX_DEPTH, and that whole tree stays.
A FIFO in a file's place           Only a checked regular file is ever opened.
A hard link to another's file      The owner must match, and only that one name goes.
"""

import contextlib
import errno
import fcntl
import os
import signal
import stat
from collections import deque
from collections.abc import Callable, Iterator, Mapping

from shmguard import clock
from shmguard.act import aside
from shmguard.linux import leases, tree
from shmguard.model.deletion import Outcome, lineage, trees
from shmguard.model.holders import Holders
from shmguard.model.records import Stamp

CHANGED = "it was used or changed since it was listed"
IN_USE = "it is in use"
STOPPED = "the daemon was stopped"
_NEEDS_LEASE = "That needs CAP_LEASE, which the Helm chart gives with remedies.reclaim"

# An open that had found the name just before we moved it gets this long to reach the file.
_PAUSE_SECONDS = 0.1


class KeepError(Exception):
    """Says why something must stay."""


def reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def _compare(status: os.stat_result, expected: Stamp) -> None:
    """Leaves out the change time, which our own renames move."""
    if tree.stamp_of(status)._replace(ctime_ns=expected.ctime_ns) != expected:
        raise KeepError(CHANGED)


@contextlib.contextmanager
def _unused(parent: int, base: str, expected: Stamp) -> Iterator[None]:
    """Raises KeepError unless it is the listed file, and nobody opens it until the block ends."""
    with tree.closing(os.open(base, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)) as handle:
        _compare(os.fstat(handle), expected)
        if not stat.S_ISREG(expected.mode):
            yield
            return
        # Reopened through the handle, so it is the checked regular file and never a FIFO.
        flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOATIME
        with tree.closing(os.open(f"/proc/self/fd/{handle}", flags)) as fd:
            # Someone's open would signal us. SIGIO, the default, kills; SIGURG is ignored.
            fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
            try:
                # The kernel grants this only if nobody else has it open, mapped or in flight.
                fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            except OSError as error:
                no_proof = f"the kernel gives no lease to prove it unused ({error.strerror})"
                if error.errno == errno.EACCES:
                    no_proof += f". {_NEEDS_LEASE}"
                raise KeepError(IN_USE if error.errno == errno.EAGAIN else no_proof) from None
            yield
            if fcntl.fcntl(fd, fcntl.F_GETLEASE) != fcntl.F_WRLCK:
                raise KeepError(IN_USE)


def _put_back(parent: int, moved: str) -> None:
    try:
        aside.put_back(parent, moved)
    except FileExistsError:
        raise KeepError(f"its name was taken meanwhile, so it is now called {moved}") from None


def _move_aside(parent: int, base: str, expected: Stamp) -> str:
    moved = None
    try:
        with _unused(parent, base, expected):
            _compare(os.lstat(base, dir_fd=parent), expected)  # so that the wrong file seldom moves
            moved = aside.move(parent, base)
            _compare(os.lstat(moved, dir_fd=parent), expected)
    except BaseException:
        if moved:
            _put_back(parent, moved)
        raise
    return moved


class FileRemover:
    """Call `check`, and then `remove` unless it is a dry run."""

    def __init__(self, top: int, listed: Mapping[str, Stamp], outcome: Outcome) -> None:
        self._top, self._listed, self._outcome = top, listed, outcome
        self._device = os.fstat(top).st_dev
        self._open: dict[str, int] = {}
        self._units: list[list[str]] = []  # each goes whole or not at all; its top comes first
        self.sizes: dict[str, int] = {}  # of all that has passed the check

    def _at(self, path: str) -> tuple[int, str]:
        """Its directory and name. The directory stays open, as the next name is likely in it."""
        directory, _, base = path.rpartition("/")
        if directory not in self._open:
            self.close()
            self._open[directory] = tree.open_below(self._top, directory)
        return self._open[directory], base

    def close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])

    def _keep(self, names: list[str], culprit: str, error: Exception) -> None:
        for name in names:
            if name not in self._outcome.removed:
                with_it = f"its directory stays because of {culprit}: {reason(error)}"
                self._outcome.kept[name] = reason(error) if name == culprit else with_it

    def check(self, holders: Holders, *, around_others: bool, lease: bool) -> None:
        """`around_others` empties a directory of the listed files even if it has others too.

        Without `lease` no file is opened, and so none looks used afterwards.
        """
        for group in trees(self._listed):
            sizes, staying, name = dict[str, int](), set[str](), ""
            try:
                for name in group:
                    with contextlib.suppress(FileNotFoundError):
                        sizes[name] = self._check_one(name, holders, lease=lease)
                        if why := self._cannot_go(name, *self._at(name)):
                            if not around_others:
                                raise KeepError(why)
                            staying.update(lineage(name))
                            self._outcome.kept |= {n: why for n in lineage(name) if n in sizes}
            except (OSError, KeepError) as error:
                self._keep(group, name, error)
            else:
                going = {name: size for name, size in sizes.items() if name not in staying}
                self._units += trees(going)
                self.sizes |= going

    def _check_one(self, name: str, holders: Holders, *, lease: bool) -> int:
        parent, base = self._at(name)
        expected, status = self._listed[name], os.lstat(base, dir_fd=parent)
        if holders.of((self._device, expected.inode)):
            raise KeepError(IN_USE)
        if tree.stamp_of(status) != expected:
            raise KeepError(CHANGED)
        if os.fstatvfs(parent).f_flag & os.ST_RDONLY:
            raise KeepError("the mount is read-only")
        if stat.S_ISREG(expected.mode) and (why := leases.why_none()):
            raise KeepError(why)
        if lease:
            with tree.closing(os.open(base, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)) as handle:
                # The kernel protects a mount point only if it is one in our own namespace.
                if tree.mount_number(handle) != tree.mount_number(parent):
                    raise KeepError("it is a mount point")
            with _unused(parent, base, expected):
                pass
        return status.st_blocks * tree.BLOCK_BYTES // status.st_nlink

    def _cannot_go(self, name: str, parent: int, base: str) -> str | None:
        """Reasons that are no sign of use."""
        mode = self._listed[name].mode
        if stat.S_ISSOCK(mode):
            return "nothing shows whether a socket is in use"
        if len(os.fsencode(base)) > aside.LONGEST_NAME_BYTES:
            return f"a name is longer than {aside.LONGEST_NAME_BYTES} bytes"
        if stat.S_ISDIR(mode):
            with tree.closing(tree.open_directory(parent, base)) as fd:
                if any(f"{name}/{entry}" not in self._listed for entry in os.listdir(fd)):
                    return "it has files that were not listed"
        return None

    def remove(self, stopping: Callable[[], bool]) -> None:
        waiting: deque[tuple[float, list[str], str]] = deque()  # until when, and its new path

        def finish_first() -> None:
            until, unit, moved = waiting.popleft()
            if (left := until - clock.now()) > 0:
                clock.sleep(left)
            self._finish(unit, moved)

        try:
            for unit in self._units:
                if stopping():
                    self._outcome.kept |= dict.fromkeys(unit, STOPPED)
                    continue
                with self._keeping(unit, unit[0]):
                    parent, base = self._at(unit[0])
                    moved = _move_aside(parent, base, self._listed[unit[0]])
                    path = unit[0].removesuffix(base) + moved
                    waiting.append((clock.now() + _PAUSE_SECONDS, unit, path))
                while waiting and waiting[0][0] <= clock.now():
                    finish_first()
        finally:
            while waiting:
                finish_first()

    @contextlib.contextmanager
    def _keeping(self, unit: list[str], culprit: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            pass  # someone else has removed it
        except (OSError, KeepError) as error:
            self._keep(unit, culprit, error)
            self._put_off(unit, error)

    def _put_off(self, unit: list[str], error: Exception) -> None:
        if not isinstance(error, KeepError | FileNotFoundError):
            return  # the kernel would refuse again
        with contextlib.suppress(OSError):
            parent, base = self._at(unit[0])
            stamps = {name: self._listed[name] for name in unit}
            # Our own renames have moved this one's change time, which must not pass for use.
            changed = os.lstat(base, dir_fd=parent).st_ctime_ns
            stamps[unit[0]] = stamps[unit[0]]._replace(ctime_ns=changed)
            self._outcome.interrupted |= stamps

    def _finish(self, unit: list[str], moved: str) -> None:
        paths = {name: moved + name.removeprefix(unit[0]) for name in unit}
        name = unit[0]
        try:
            for name, path in paths.items():
                with _unused(*self._at(path), self._listed[name]):
                    pass
            for name, path in reversed(paths.items()):
                self._outcome.removed[name] = self._delete(name, *self._at(path), unit[0])
        except (OSError, KeepError) as error:
            self._keep(unit, name, error)
            with self._keeping(unit, unit[0]):
                _put_back(*self._at(moved))
            self._put_off(unit, error)

    def _delete(self, name: str, parent: int, base: str, top: str) -> int:
        """Returns the bytes freed."""
        if stat.S_ISDIR(self._listed[name].mode):
            os.rmdir(base, dir_fd=parent)
            return 0
        if name != top:  # a process with a descriptor of the directory can still change its names
            base = _move_aside(parent, base, self._listed[name])
        status = os.lstat(base, dir_fd=parent)
        os.unlink(base, dir_fd=parent)
        return status.st_blocks * tree.BLOCK_BYTES if status.st_nlink == 1 else 0
