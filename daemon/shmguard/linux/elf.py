"""Where the exit functions lie in a library. The file is the user's, so it is not trusted."""

import io
import os
import stat
import struct

from shmguard.linux import libc, tree
from shmguard.linux.helper import HELPER

MAX_FILE_BYTES = 64 * 1024 * 1024
MAX_FUNCTION_BYTES = 16 * 1024
# glibc 2.36 takes a small part of these.
MAX_READS = 150_000
MAX_READ_BYTES = 4 * 1024 * 1024
MAX_CACHED = 256

_SYMBOL_NAME = struct.Struct("=I20x")  # of a 64-bit symbol: where its name begins
_SOUGHT = (b"exit\0", b"_exit\0", b"Py_FinalizeEx\0")

Functions = dict[str, range]  # positions in the file

_cache: dict[tuple[int, int, int, int], Functions] = {}


def find_exits(path: str, inode: int | None = None) -> Functions:
    """Look into the library at `path`, provided that it has this `inode`, if one is given."""
    # O_PATH does not open the file, so a FIFO or device in its place does not notice.
    with tree.closing(os.open(path, os.O_PATH)) as handle:
        link = f"/proc/self/fd/{handle}"
        status = libc.cached_stat(link, handle)
        fit = stat.S_ISREG(status.mode) and 0 < status.size <= MAX_FILE_BYTES
        if not fit or inode not in (None, status.inode):
            return {}
        # With no disk of its own it may be on FUSE or NFS, or on an overlay of those.
        may_hang = os.major(status.device) == 0 and not libc.is_tmpfs(handle)
        changed = 0 if may_hang else os.fstat(handle).st_ctime_ns
        key = (status.device, status.inode, status.size, changed)
        if key not in _cache:
            if may_hang:
                descriptor = HELPER.copy(handle, status.size)
            else:  # With O_NONBLOCK, a lease on the file fails the open instead of delaying it.
                descriptor = os.open(link, os.O_RDONLY | os.O_NONBLOCK)
            with _RationedReader(io.FileIO(descriptor)) as stream:
                found = _parse(stream)
            if len(_cache) >= MAX_CACHED:
                del _cache[next(iter(_cache))]
            _cache[key] = found
        return _cache[key]


class _RationedReader(io.BufferedReader):
    """Bounds the time and memory that the counts and sizes in a file can make its parser spend."""

    reads_left = MAX_READS
    bytes_left = MAX_READ_BYTES

    def read(self, size: int | None = -1, /) -> bytes:
        self.reads_left -= 1
        self.bytes_left -= MAX_FILE_BYTES if size is None or size < 0 else size
        if self.reads_left < 0 or self.bytes_left < 0:
            raise ValueError("too large for a library")
        return super().read(size)


def _read_at(stream: _RationedReader, offset: int, size: int) -> bytes:
    stream.seek(offset)
    return stream.read(size)


def _parse(stream: _RationedReader) -> Functions:
    from elftools.elf.elffile import ELFFile
    from elftools.elf.sections import SymbolTableSection

    try:
        elf = ELFFile(stream)
        table = elf.get_section_by_name(".dynsym")
        if not isinstance(table, SymbolTableSection):
            return {}
        # pyelftools would take 0.1 s to parse every symbol, and each container image has a libc.
        names, entries = (
            _read_at(stream, part["sh_offset"], part["sh_size"])
            for part in (table.stringtable, table)
        )
        wanted = (
            table.get_symbol(number)
            for number, (name_at,) in enumerate(_SYMBOL_NAME.iter_unpack(entries))
            if names.startswith(_SOUGHT, name_at)
        )
        return {
            symbol.name: range(start, start + min(symbol["st_size"], MAX_FUNCTION_BYTES))
            for symbol in wanted
            if symbol["st_shndx"] != "SHN_UNDEF"
            for start in elf.address_offsets(symbol["st_value"])
        }
    except Exception:  # On a malformed file, pyelftools raises errors of almost any type.
        return {}
