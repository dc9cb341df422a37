"""Search the stacks of a live process for return addresses, without stopping it.

There are no registers to unwind with. A word counts as a return address if it points just behind
a call instruction, which sets it apart from a pointer to a function. It needs a dynamically linked
libc, and has been run only on x86-64 with glibc.
"""

import os
import platform
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from shmguard.linux import tree
from shmguard.linux.elf import Functions, find_exits

MAX_MAPS_BYTES = 16 * 1024 * 1024
MAX_FILES_READ = 2  # dlmopen loads a second libc, and a python may have a libpython.
MAX_FILES_SOUGHT = 8
WINDOW_BYTES = 128 * 1024
# Of the function to which exit hands its work; glibc's has about 650.
RUNNER_BYTES = 1024
EXIT_BYTES, STUB_BYTES = 512, 64
# Of Python's finalization, which waits for threads and calls atexit's handlers first.
FINALIZE_BYTES = 512
WORD_BYTES = 8
# arm64 signs a return address in the bits above these.
ADDRESS_BYTES = 6

_ARM = platform.machine() == "aarch64"
_LIBC = re.compile(rb"/(?:libc\.so\.6|libc-[\d.]+\.so|ld-musl-\w+\.so\.1)(?: \(deleted\))?$")
PYTHON = re.compile(rb"/(?:lib)?python[\d.]*[a-z]?(?:\.so[.\d]*)?(?: \(deleted\))?$")
_RUNTIME = re.compile(r"(?:libc|libpthread|libstdc\+\+|libc\+\+|libgcc_s|librt|libdl|ld)[-.]")
# The x86 calls: relative, then FF /2 with no displacement, one of 8 bits, or one of 32.
_X86_CALL = re.compile(
    rb"(?:\xe8.{4}|\xff(?:[\x10-\x13\x16\x17\xd0-\xd7]|[\x14\x50-\x53\x55-\x57].|\x54.."
    rb"|[\x15\x90-\x93\x95-\x97].{4}|[\x14\x94].{5}))\Z",
    re.DOTALL,
)


class Mapping(NamedTuple):
    start: int
    end: int
    permissions: str
    offset: int
    inode: int
    path: str

    def link(self, tid: int) -> str:
        return f"/proc/{tid}/map_files/{self.start:x}-{self.end:x}"


def _parse(line: bytes) -> Mapping:
    span, permissions, offset, _, inode, *path = os.fsdecode(line[:-1]).split(maxsplit=5)
    start, end = (int(address, 16) for address in span.split("-"))
    return Mapping(start, end, permissions, int(offset, 16), int(inode), "".join(path))


def read_maps(tid: int) -> list[bytes]:
    """Left unparsed: a job has thousands of lines, and few are needed."""
    with open(f"/proc/{tid}/maps", "rb") as file:
        return file.readlines(MAX_MAPS_BYTES)


def mapping_at(maps: list[bytes], address: int) -> Mapping | None:
    index = bisect_right(maps, address, key=lambda line: int(line.partition(b"-")[0], 16))
    mapping = _parse(maps[index - 1]) if index else None
    return mapping if mapping and address < mapping.end else None


@contextmanager
def address_space(tid: int) -> Iterator["AddressSpace"]:
    """The memory of a live thread's process. A zombie leader's own files are empty."""
    maps = read_maps(tid)
    with tree.closing(os.open(f"/proc/{tid}/mem", os.O_RDONLY)) as memory:
        yield AddressSpace(tid, maps, memory)


@dataclass
class AddressSpace:
    tid: int
    maps: list[bytes]
    memory: int

    def stack_above(self, pointer: int) -> bytes:
        """The innermost frames of the thread that has this stack pointer."""
        return self.private(pointer - pointer % WORD_BYTES, WINDOW_BYTES)

    def stack_below(self, base: int) -> bytes:
        """The outermost frames of the stack that starts at `base`, and whatever lies beyond."""
        return self._stack(base, base - base % WORD_BYTES - WINDOW_BYTES, base)

    def private(self, address: int, size: int) -> bytes:
        """From a stack or the heap."""
        return self._stack(address, address, address + size)

    def frames_inside_exit(self, stack: bytes) -> bytes | None:
        """The part of `stack` that exit has called, or None if exit is not running on it."""
        for site, runner, final_exit in self._exit_calls:
            position = stack.find(site.to_bytes(ADDRESS_BYTES, "little"))
            if position < 0 or position % WORD_BYTES:
                continue
            # The end of exit can be the start of the next function, so one word proves nothing:
            # the function that exit called must be in the middle of a call too.
            inner = stack[:position]
            calls = (a for a in reversed(_words(inner)) if runner < a < runner + RUNNER_BYTES)
            call = next((address for address in calls if self._follows_call(address)), None)
            # If that call is to _exit, these are the remains of a vfork child that has finished.
            if call and self._call_target(call) != final_exit:
                return inner
        return None

    def library(self, counter: int, frames: bytes) -> str | None:
        """The file of the innermost frame that is not in the C or C++ runtime."""
        for address in (counter, *_words(frames)):
            mapping = mapping_at(self.maps, address)
            if mapping and mapping.inode and "x" in mapping.permissions:
                name = os.path.basename(mapping.path).removesuffix(" (deleted)")
                if not _RUNTIME.match(name) and (address == counter or self._follows_call(address)):
                    return os.fsencode(name).decode(errors="replace")
        return None

    def returns_into(self, path: re.Pattern[bytes], frames: bytes) -> bool:
        """Whether one of the frames belongs to a file that matches."""
        code = self._code(path, MAX_FILES_SOUGHT)
        inside = (a for one in code for a in _words(frames) if one.start < a < one.end)
        return any(map(self._follows_call, inside))

    def frames_inside_python_exit(self, stack: bytes) -> bytes | None:
        """The part of `stack` that Py_FinalizeEx has called, or None if that is not running."""
        for functions in self._functions(PYTHON):
            if not (code := functions.get("Py_FinalizeEx")):
                continue
            # From 3.13 it only jumps on, to a function that has no symbol.
            if len(code) <= STUB_BYTES and (body := self._call_target(code.stop, jump=True)):
                code = range(body, body + FINALIZE_BYTES)
            for number, address in enumerate(_words(stack)):
                if code.start < address < code.stop and self._follows_call(address):
                    return stack[: number * WORD_BYTES]
        return None

    @cached_property
    def _exit_calls(self) -> list[tuple[int, int, int]]:
        """For each call in exit: where it returns to, what it calls, and the address of _exit."""
        return [
            (address + 1, runner, functions["_exit"].start)
            for functions in self._functions(_LIBC)
            if functions.keys() >= {"exit", "_exit"}
            for address in functions["exit"][:EXIT_BYTES]
            if (runner := self._call_target(address + 1))
        ]

    def _code(self, path: re.Pattern[bytes], most: int) -> list[Mapping]:
        lines = (line for line in self.maps if b" r-xp " in line and path.search(line))
        return [_parse(line) for line in islice(lines, most)]

    def _functions(self, path: re.Pattern[bytes]) -> Iterator[Functions]:
        """Of each file that matches, by their addresses."""
        for one in self._code(path, MAX_FILES_READ):
            try:
                found = find_exits(one.link(self.tid))
            except PermissionError:  # map_files needs CAP_SYS_ADMIN.
                found = find_exits(f"/proc/{self.tid}/root{one.path}", one.inode)
            base = one.start - one.offset
            yield {
                name: range(base + code.start, base + code.stop)
                for name, code in found.items()
                if one.start <= base + code.start <= one.end - len(code)
            }

    def _stack(self, inside: int, start: int, end: int) -> bytes:
        # Reading a neighbouring mapping could allocate shared memory or call into a GPU's driver.
        mapping = mapping_at(self.maps, inside)
        if not mapping or mapping.inode:
            return b""
        start = max(start, mapping.start)
        return self._read(start, min(end, mapping.end) - start)

    def _read(self, address: int, size: int) -> bytes:
        with suppress(OSError, OverflowError):  # Unmapped since, or never a user's address.
            return os.pread(self.memory, size, address)
        return b""

    def _follows_call(self, address: int) -> bool:
        code = self._read(address - 8, 8)
        if not _ARM:
            return bool(_X86_CALL.search(code))
        instruction = int.from_bytes(code[4:], "little")
        return instruction >> 26 == 0b100101 or instruction & 0xFEFFF000 == 0xD63F0000  # BL, BLR

    def _call_target(self, address: int, *, jump: bool = False) -> int | None:
        """Where the direct call, or jump, that ends at `address` goes, if there is one."""
        code = self._read(address - 5, 5)
        operand = int.from_bytes(code[1:], "little", signed=True)
        if not _ARM:
            return address + operand if code.startswith(b"\xe9" if jump else b"\xe8") else None
        if address % 4 or operand >> 26 & 0b111111 != (0b000101 if jump else 0b100101):
            return None
        return address - 4 + 4 * ((operand & 0x1FFFFFF) - (operand & 0x2000000))


def _words(stack: bytes) -> list[int]:
    starts = range(0, len(stack) - WORD_BYTES + 1, WORD_BYTES)
    return [int.from_bytes(stack[start : start + ADDRESS_BYTES], "little") for start in starts]
