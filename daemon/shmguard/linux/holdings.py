"""What one process has open or mapped. Reading a sick process can block."""

import contextlib
import os
import re
from array import array
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple, Protocol

from shmguard.linux import gpus, libc, procfs, tree
from shmguard.model.holders import Holdings
from shmguard.model.records import FileId

# tmpfs has major number 0. A search for that passes over most lines of a large process quickly.
_NO_DISK = re.compile(r" 00:(?!00 ).*")
_MAPPING = re.compile(r"(\w+)-(\w+) \S+ \w+ 00:(?!00 )(\w+) (\d+) *(.*)")
_BYTES_A_MAPPING = 80  # about
_CWD = b"../cwd"  # links are named from /proc/PID/fd
_LOW_NUMBERS = [b"%d" % number for number in range(4096)]


class Held(NamedTuple):
    file: FileId
    path: str  # only for showing: a healthy semaphore is mapped under a name that is gone
    attributes: libc.Attributes | None  # None for a mapping that we may not follow


class FileFinder(Protocol):
    """Wants to know more of some held files, which is costly. It is called by a reader's thread."""

    def wants(self, file: FileId) -> bool: ...

    def take(self, held: Held) -> None: ...


class Mapping(NamedTuple):
    file: FileId
    path: str
    start: int
    end: int


def _maps(pid: int) -> tuple[int, str]:
    """A thread that still has the process's memory, and its mappings."""
    if maps := procfs.read(f"/proc/{pid}/maps"):
        return pid, maps
    for thread in procfs.threads(pid)[1:]:  # the main thread has exited. The others keep everything
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if maps := procfs.read(f"/proc/{pid}/task/{thread}/maps"):
                return thread, maps
    return pid, ""


def parse_maps(maps: str) -> Iterator[Mapping]:
    """Those of filesystems that have no disk."""
    for hit in _NO_DISK.finditer(maps):
        if line := _MAPPING.match(maps, maps.rfind("\n", 0, hit.start()) + 1):
            start, end, minor, inode, path = line.groups()
            file = os.makedev(0, int(minor, 16)), int(inode)
            yield Mapping(file, path, int(start, 16), int(end, 16))


def _descriptors(thread: int) -> tree.closing:
    return tree.closing(os.open(f"/proc/{thread}/fd", os.O_RDONLY))


def _link_names(fds: int) -> list[bytes]:
    """All that are open, and perhaps some that are not.

    Listing a descriptor costs half as much as following it, and most tables have no gaps. So as
    many numbers as are open (the directory's size, from Linux 6.2) are taken untested.
    """
    guessed = min(os.fstat(fds).st_size, len(_LOW_NUMBERS))
    os.lseek(fds, 2 + guessed, os.SEEK_SET)  # descriptor n comes at n + 2, after "." and ".."
    return [_CWD, *_LOW_NUMBERS[:guessed], *map(str.encode, os.listdir(fds))]


def holdings(pid: int, devices: Collection[int], finder: FileFinder | None = None) -> Holdings:
    """Its files on these devices, and its GPUs."""
    thread, maps = _maps(pid)
    found, links, seen = Holdings(bare=not maps, thread=thread), dict[FileId, bytes](), set[int]()
    opened, gpu_bytes = dict[str, gpus.Opened](), Counter[str]()
    with _descriptors(thread) as fds:
        names = _link_names(fds)
        found.size = len(names) + len(maps) // _BYTES_A_MAPPING
        if not (groups := libc.group_by_device(names, fds)):
            # Raises PermissionError if we may not follow its links, which must not pass for "none".
            with contextlib.suppress(FileNotFoundError):
                os.readlink(_CWD, dir_fd=fds)
        for (device, special), group in groups.items():
            seen.add(device)
            if device in devices:
                links.update(_open_files(fds, group, device, finder))
            elif special and (node := gpus.NODE.search(path := _first_path(fds, group))):
                opened[path] = gpus.Opened(node[0], group)
        for file, path, start, end in parse_maps(maps):
            seen.add(file[0])
            if path in opened:
                gpu_bytes[path] += end - start
            if file[0] not in devices:
                continue
            found.mapped.setdefault(file[0], array("Q")).append(file[1])
            if file not in links:
                link = links[file] = f"../map_files/{start:x}-{end:x}".encode()
                if finder and finder.wants(file):
                    with contextlib.suppress(FileNotFoundError):
                        finder.take(Held(file, path, _follow(fds, link, file)))
    for (device, inode), link in links.items():
        found.inodes.setdefault(device, array("Q")).append(inode)
        found.links.setdefault(device, bytearray()).extend(link + b" ")
    found.other_devices = tuple(seen - found.inodes.keys())
    found.gpus = gpus.held(thread, opened, gpu_bytes)
    return found


def gpus_of(pid: int) -> set[str]:
    return holdings(pid, ()).gpus


def _open_files(
    fds: int, links: list[bytes], device: int, finder: FileFinder | None
) -> Iterator[tuple[FileId, bytes]]:
    for link in links:
        with contextlib.suppress(OSError):  # closed meanwhile
            attributes = libc.cached_stat(link, fds)
            if attributes.device == device:
                yield (file := (device, attributes.inode)), link
                if finder and finder.wants(file):
                    finder.take(Held(file, _path(fds, link), attributes))


def _path(fds: int, link: bytes) -> str:
    return os.fsdecode(os.readlink(link, dir_fd=fds))


def _first_path(fds: int, links: list[bytes]) -> str:
    for link in links:
        with contextlib.suppress(OSError):  # closed meanwhile
            return _path(fds, link)
    return ""


def still_holds(
    held: Holdings, devices: Collection[int], finder: FileFinder | None, *, has_run: bool
) -> bool:
    """Whether an earlier reading will do for these devices. If so, the finder has had its files.

    It costs a system call or two for each file held, however large the process is.
    """
    if any(device in devices for device in held.other_devices):
        return False
    for device in filter(devices.__contains__, held.inodes):
        links = zip(held.inodes[device], bytes(held.links[device]).split(), strict=True)
        files = [((device, inode), link) for inode, link in links]
        doubted = [item for item in files if has_run or (finder and finder.wants(item[0]))]
        if doubted and not _lead_to(held.thread, doubted, finder):
            return False
    return True


def _lead_to(thread: int, files: list[tuple[FileId, bytes]], finder: FileFinder | None) -> bool:
    try:
        with _descriptors(thread) as fds:
            for file, link in files:
                if (attributes := _follow(fds, link, file)) is None:
                    return False
                if finder and finder.wants(file):
                    finder.take(Held(file, _path(fds, link), attributes))
    except OSError:
        return False
    return True


def _follow(fds: int, link: bytes, file: FileId) -> libc.Attributes | None:
    """None if we may not look. Raises FileNotFoundError if the link leads elsewhere by now."""
    try:
        attributes = libc.cached_stat(link, fds)
    except (FileNotFoundError, ProcessLookupError):
        raise FileNotFoundError from None
    except OSError:
        return None
    if (attributes.device, attributes.inode) != file:
        raise FileNotFoundError
    return attributes
