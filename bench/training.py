"""What a real DataLoader loses to the daemon."""

import ctypes
import os
import signal
import statistics
import time
from contextlib import closing
from pathlib import Path

from measure import cpu_seconds, show
from shmguard.linux import libc
from shmguard.linux.events import CHANGES, IS_DIR
from shmguard.linux.fanotify import FAN_MARK_ADD, FAN_MARK_FILESYSTEM
from support.daemon import Daemon
from support.host import ALICE, job
from support.process import Process
from support.sandbox import Sandbox

# Many short windows, because a loader's own speed wanders from one second to the next.
PAIRS = 60
SECONDS = 0.45
SETTLE_SECONDS = 0.2  # for the daemon to find its pace again
# The sharing strategy, and the seconds that stand for a GPU's work on a batch. With none, the
# loader uses every core, and all the daemon's CPU is taken from it.
LOADERS = (("file_descriptor", 0), ("file_system", 0), ("file_system", 0.002))

FAN_MARK_REMOVE = 0x2
SYS_PIDFD_GETFD = 438


class Switch:
    """Turns a settled daemon off and on.

    Stopping it is not enough: the job would still pay the kernel for making events. So its
    fanotify mark is taken away too, through a copy of its descriptor.
    """

    def __init__(self, daemon: Daemon) -> None:
        self._daemon, pid = daemon, daemon.process.host_pid
        descriptors = Path(f"/proc/{pid}/fd").iterdir()
        groups = (fd.name for fd in descriptors if "fanotify" in os.path.realpath(fd))
        # The other group has marks on single files, for their opens.
        info = Path(f"/proc/{pid}/fdinfo")
        (number,) = (int(n) for n in groups if "fanotify sdev" in (info / n).read_text())
        process = os.pidfd_open(pid)
        self._fanotify = libc.call("syscall", SYS_PIDFD_GETFD, process, number, 0)
        os.close(process)
        self.is_on = True

    def flip(self) -> None:
        self.is_on = not self.is_on
        flags = FAN_MARK_FILESYSTEM | (FAN_MARK_ADD if self.is_on else FAN_MARK_REMOVE)
        mask, path = ctypes.c_uint64(CHANGES | IS_DIR), bytes(self._daemon.host.shm)
        libc.call("fanotify_mark", self._fanotify, flags, mask, -1, path)
        self._daemon.process.signal(signal.SIGCONT if self.is_on else signal.SIGSTOP)
        time.sleep(SETTLE_SECONDS)

    def close(self) -> None:
        os.close(self._fanotify)


def _window(loader: Process, daemon_pid: int) -> tuple[float, float]:
    """Batches a second, and the daemon's share of a core."""
    batches, cpu, began = loader.stdout.count("\n"), cpu_seconds(daemon_pid), time.perf_counter()
    time.sleep(SECONDS)
    batches, cpu = loader.stdout.count("\n") - batches, cpu_seconds(daemon_pid) - cpu
    seconds = time.perf_counter() - began
    return batches / seconds, cpu / seconds


def _compare(strategy: str, step: float) -> None:
    windows: dict[bool, list[tuple[float, float]]] = {True: [], False: []}
    with Sandbox(size="8g") as box:
        daemon = Daemon(box, path=None)
        box.before_close.clear()
        loader = box.spawn(*job("dataloader", strategy, f"--step-seconds={step}"), uid=ALICE)
        loader.wait_for_output("batch 500")
        with closing(Switch(daemon)) as switch:
            for _ in range(PAIRS):  # on, off; off, on: so that drift cancels out
                windows[switch.is_on].append(_window(loader, daemon.process.host_pid))
                switch.flip()
                windows[switch.is_on].append(_window(loader, daemon.process.host_pid))
        assert loader.running, loader.stderr
    (on, cpu), (off, _) = zip(*windows[True], strict=True), zip(*windows[False], strict=True)
    ratio, speed = sum(on) / sum(off), statistics.mean(off)
    error = statistics.stdev(a - b for a, b in zip(on, off, strict=True)) / speed / PAIRS**0.5
    figure = (
        f"{ratio:.3f}, standard error {error:.3f}, at {speed:.0f} batches/s "
        f"and {statistics.mean(cpu):.1%} of a core"
    )
    show(f"{strategy}, {1000 * step:.0f} ms a step", figure, "at least 0.98", ratio >= 0.98)


def dataloader() -> None:
    """A DataLoader's throughput with the daemon, over that without"""
    for strategy, step in LOADERS:
        _compare(strategy, step)
