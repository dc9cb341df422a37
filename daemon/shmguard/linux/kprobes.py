"""Hears the kernel refuse shared memory, through kprobes in tracefs instances of our own.

Only a call's entry has its arguments, and only its return says that it failed. So entries go to
a second instance, which overwrites itself and is read only after a refusal.

The kernel removes no instance that is open, and no probe that an instance has enabled. So daemons
share the probes, and each may try to remove everything: only what is left over goes.
"""

import contextlib
import errno
import fcntl
import os
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from shmguard.linux import btf, libc, procfs, stack, tree

GROUP = "shmguard"  # the unit's ExecStopPost= knows this name too
ALLOCATE, FAULT = "allocate", "fault"

_FILES_DEVICE = {"file": "f_inode", "inode": "i_sb", "super_block": "s_dev"}
# The kernel's function, and what to note of its arguments.
_CALLS = {
    ALLOCATE: ("shmem_fallocate", "amount=$arg4:u64 device=+{2}(+{1}(+{0}($arg1))):u32"),
    "shmget": ("newseg", "amount=+8($arg2):u64"),
    "semget": ("newary", ""),
    "msgget": ("newque", ""),
}
_MOST_IN_A_CALL = 1024  # threads at once
_NO_ROOM, _BAD_ADDRESS = "result == -28", "signal == 7 && code == 2"  # SIGBUS with BUS_ADRERR
_BUFFER_KIB, _MOST_READS = 8, 16  # for each CPU
# A new instance inherits its options. Leave record-cmd: turning it off does so for every tracer.
_OPTIONS = "context-info overwrite noirq-info nolatency-format noraw nohex nobin"
# A line begins with a process's name, whose 15 bytes are too few to imitate this.
_LINE = re.compile(
    rb"-(\d+) +(?:\( *(?:(\d+)|-+)\) )?\[\d{3,}\] +(\d+\.\d{6}): ([a-z]+)\w*: \([^)\n]*\)(.*)"
)


class Refusal(NamedTuple):
    at: float  # on the monotonic clock
    call: str  # ALLOCATE, FAULT, or the name of a SysV call
    thread: int
    pid: int  # 0 if the kernel has not noted it yet
    amount: int = 0  # the bytes asked for, or the address of a fault
    device: int = 0


def parse(data: bytes) -> Iterator[Refusal]:
    for thread, pid, at, call, fields in _LINE.findall(data):
        noted = dict(field.split(b"=") for field in fields.split())
        amount, device = (int(noted.get(key, 0)) for key in (b"amount", b"device"))
        device = os.makedev(*divmod(device, 2**20))  # as the kernel has it inside
        yield Refusal(float(at), call.decode(), int(thread), int(pid or 0), amount, device)


def _write(path: Path, line: object) -> None:
    # With O_TRUNC, opening kprobe_events would remove every other tracer's probes.
    with tree.closing(os.open(path, os.O_WRONLY | os.O_APPEND)) as fd:
        os.write(fd, f"{line}\n".encode())


def _open(path: Path) -> tree.closing:
    return tree.closing(os.open(path, os.O_RDONLY | os.O_NONBLOCK))


def _read(pipe: int) -> Iterator[Refusal]:
    with contextlib.suppress(BlockingIOError):
        for _ in range(_MOST_READS):
            yield from parse(os.read(pipe, 65536))


def _definitions() -> Iterator[tuple[str, str, str]]:
    """Each probe's type, name and target."""
    try:
        offsets = btf.offsets(_FILES_DEVICE, btf.VMLINUX.read_bytes())
    except (FileNotFoundError, KeyError):
        raise OSError(errno.ENOENT, "the kernel has no BTF to tell its layout") from None
    for name, (function, arguments) in _CALLS.items():
        yield "p", name, f"{function} {arguments.format(*offsets)}"
        yield f"r{_MOST_IN_A_CALL}", f"{name}_failed", f"{function} result=$retval:s32"
    yield "p", FAULT, "force_sig_fault signal=$arg1:s32 code=$arg2:s32 amount=$arg3:u64"


class Probes:
    def __init__(self) -> None:
        """Raises OSError where they cannot be had."""
        self._root = Path(os.environ.get("SHMGUARD_TRACEFS", "/sys/kernel/tracing"))
        self._list, self._files = self._root / "kprobe_events", contextlib.ExitStack()
        self._calls = self._root / "instances" / f"{GROUP}-{os.getpid()}-calls"
        self._last_calls: list[Refusal] = []  # they may not have returned yet
        if not procfs.is_in_first_namespace("pid"):
            raise OSError(errno.EPERM, "this is not the node's pid namespace")
        if not self._list.exists():
            raise OSError(errno.ENOENT, "the kernel has none, or tracefs is not mounted")
        try:
            with self._alone():
                self._remove_unused()
                self._start()
        except OSError:
            self.close()
            raise

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        """What another daemon has only just made is not in use yet."""
        with _open(self._list) as fd:
            fcntl.flock(fd, fcntl.LOCK_EX)
            yield

    def _defined(self) -> list[str]:
        return re.findall(rf"(?m)^\w+:{GROUP}/(\w+) ", procfs.read(str(self._list)))

    def _remove_unused(self) -> None:
        for instance in self._calls.parent.glob(f"{GROUP}-*"):
            with contextlib.suppress(OSError):
                instance.rmdir()
        for name in self._defined():
            with contextlib.suppress(OSError):
                _write(self._list, f"-:{GROUP}/{name}")

    def _start(self) -> None:
        defined = self._defined()
        for kind, name, target in _definitions():
            if name not in defined:
                _write(self._list, f"{kind}:{GROUP}/{name} {target}")
        failures = {f"{name}_failed": _NO_ROOM for name in _CALLS} | {FAULT: _BAD_ADDRESS}
        instance = self._calls.with_name(f"{GROUP}-{os.getpid()}")
        self._pipe = self._make(instance, "trace_pipe", failures, "record-tgid")
        self._make(self._calls, "per_cpu/cpu0/trace_pipe_raw", dict.fromkeys(_CALLS, ""))
        _write(instance / "buffer_percent", 0)  # or one line would wake nobody

    def _make(self, instance: Path, kept_open: str, filters: dict[str, str], *more: str) -> int:
        instance.mkdir()
        _write(instance / "buffer_size_kb", _BUFFER_KIB)
        _write(instance / "trace_clock", "mono")
        for option in (*_OPTIONS.split(), *more):
            _write(instance / "trace_options", option)
        for name, condition in filters.items():
            if condition:
                _write(instance / "events" / GROUP / name / "filter", condition)
            _write(instance / "events" / GROUP / name / "enable", 1)
        return self._files.enter_context(_open(instance / kept_open))

    def fileno(self) -> int:
        return self._pipe

    def read(self) -> list[Refusal]:
        """The last of each thread's refusals on each device."""
        if not (failures := list(_read(self._pipe))):
            return []
        calls, found = self._calls_by_thread(), {}
        for failure in failures:
            own = calls[failure.thread, failure.call]
            if failure.call == FAULT:
                found[failure.thread, FAULT, 0] = failure
            elif earlier := bisect(own, failure.at, key=lambda call: call.at):
                call = own[earlier - 1]._replace(at=failure.at, pid=failure.pid)
                found[call.thread, call.call, call.device] = call
        return list(found.values())

    def _calls_by_thread(self) -> defaultdict[tuple[int, str], list[Refusal]]:
        found, calls = self._last_calls, defaultdict(list)
        # One CPU at a time: to merge them, the kernel would ask every CPU for every line.
        for path in self._calls.glob("per_cpu/*/trace_pipe"):
            with contextlib.suppress(OSError), _open(path) as pipe:  # the CPU may be offline
                found += _read(pipe)
        for call in sorted(found):
            calls[call.thread, call.call].append(call)
        self._last_calls = sorted(own[-1] for own in calls.values())[-_MOST_IN_A_CALL:]
        return calls

    def close(self) -> None:
        self._files.close()
        with self._alone():
            self._remove_unused()


def pid_of(refusal: Refusal) -> int:
    """The kernel's note may be missing or stale while the thread still runs."""
    return procfs.process_of(refusal.thread) or refusal.pid or refusal.thread


def faulted_device(thread: int, address: int) -> int:
    """Of the file at that address. 0 if that is past the file's end, as after a truncation.

    It can block. Raises OSError if the mapping has gone.
    """
    if not (mapping := stack.mapping_at(stack.read_maps(thread), address)):
        raise ProcessLookupError
    file = libc.cached_stat(mapping.link(thread), -1)
    return file.device if address - mapping.start + mapping.offset < file.size else 0
