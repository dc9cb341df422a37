"""What a process has used, and how figures are shown."""

import ctypes
import importlib
import json
import os
import statistics
import struct
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

QUICK = bool(os.environ.get("SHMGUARD_BENCH_QUICK"))
_PIPE = os.environ.get("SHMGUARD_BENCH_PIPE")  # to run.py, when it compares two sources
_heading = [""]

SYS_PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}
# A perf_event_attr: a software event, its size, context switches, and `inherit`.
COUNT_SWITCHES = struct.pack("=IIQ24xQ16x", 1, 64, 3, 2)


def sized(full: T, quick: T) -> T:
    return quick if QUICK else full


def chosen(asked: str, parts: Iterable[str]) -> list[str]:
    """The parts in NAME=PART,PART, or all, in their own order."""
    names, parts = set(asked.split(",")) - {""}, list(parts)
    if unknown := names.difference(parts):
        sys.exit(f"no part {', '.join(unknown)}. There are: {', '.join(parts)}")
    return [part for part in parts if part in names or not names]


def turn() -> None:
    """With --against, lets the other source run up to its next turn. Leave nothing busy."""
    if _PIPE:
        os.write(int(_PIPE), b"null\n")
        _wait_for_turn()


def _wait_for_turn() -> None:
    if not os.read(0, 1):
        sys.exit("run.py has ended")


def cpu_seconds(pid: int) -> float:
    """Of all its threads, ended ones too, and of the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    children = (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
    return time.clock_gettime(~pid << 3 | 2) + children  # the id that clock_getcpuclockid makes


def core_share(pid: int, seconds: float) -> float:
    """In percent, over the coming seconds."""
    before = cpu_seconds(pid)
    time.sleep(seconds)
    return 100 * (cpu_seconds(pid) - before) / seconds


def mebibytes(pid: int, field: str = "VmRSS") -> float:
    """VmHWM is the peak."""
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024


def threads(pid: int) -> list[int]:
    return [int(name) for name in os.listdir(f"/proc/{pid}/task")]


@contextmanager
def context_switches(pid: int) -> Iterator[Callable[[], int]]:
    """Of all its threads from now on. /proc would forget those of a thread that has ended."""
    libc, counters = ctypes.CDLL(None, use_errno=True), []
    try:
        for thread in threads(pid):
            number = SYS_PERF_EVENT_OPEN[os.uname().machine]
            if (fd := libc.syscall(number, COUNT_SWITCHES, thread, -1, -1, 0)) >= 0:
                counters.append(fd)
            elif Path(f"/proc/{thread}").exists():
                raise OSError(ctypes.get_errno(), "perf_event_open failed")
        yield lambda: sum(struct.unpack("=Q", os.read(fd, 8))[0] for fd in counters)
    finally:
        for fd in counters:
            os.close(fd)


def descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


def fanotify_info(pid: int) -> Path:
    """The fdinfo of the daemon's group that has marks on mounts. Another has them on files."""
    groups = (fd for fd in Path(f"/proc/{pid}/fd").iterdir() if "fanotify" in os.path.realpath(fd))
    infos = (Path(f"/proc/{pid}/fdinfo", fd.name) for fd in groups)
    (info,) = (one for one in infos if "fanotify sdev" in one.read_text())
    return info


def spread(values: Sequence[float], digits: int = 2) -> str:
    """The median, then the lowest and the highest."""
    middle, low, high = statistics.median(values), min(values), max(values)
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def heading(text: str) -> None:
    """Above the figures that follow."""
    _heading[0] = text
    if not _PIPE:
        print(f" {text}")


def show(what: str, figure: str, target: str = "", met: bool = True) -> None:
    verdict = f"  [{'met' if met else 'MISSED'}: {target}]" if target else ""
    if _PIPE:
        os.write(int(_PIPE), f"{json.dumps([_heading[0], what, figure + verdict])}\n".encode())
    else:
        print(f"  {what:<48}{figure}{verdict}", flush=True)


def main(module: str, name: str, *arguments: str) -> None:
    """One benchmark, in the process that run.py has started for it."""
    _wait_for_turn()
    getattr(importlib.import_module(module), name)(*arguments)
