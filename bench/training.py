"""What a real DataLoader loses to the daemon."""

import ctypes
import json
import os
import signal
import statistics
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from measure import chosen, cpu_seconds, fanotify_info, heading, show, sized, turn
from shmguard.linux import libc
from shmguard.linux.events import CHANGES, IS_DIR
from shmguard.linux.fanotify import FAN_MARK_ADD, FAN_MARK_FILESYSTEM, Fanotify
from support import bench_programs, package
from support.daemon import Daemon
from support.host import ALICE, job, job_file
from support.process import Process
from support.sandbox import Sandbox
from support.vm.daemons import Unit
from support.vm.machine import VirtualMachine

# Many short windows, because a loader's own speed wanders from one second to the next.
ROUNDS = sized(60, 2)
SECONDS = 0.45
SETTLE_SECONDS = 0.2  # for the daemon to find its pace again
# The sharing strategy, and the seconds that stand for a GPU's work on a batch. With none, the
# loader uses every core, and all the daemon's CPU is taken from it.
LOADERS = {
    "file_descriptor": ("file_descriptor", 0),
    "file_system": ("file_system", 0),
    "paused": ("file_system", 0.002),
}

FAN_MARK_REMOVE = 0x2
SYS_PIDFD_GETFD = 438


def _mark(fanotify: int, shm: Path, *, on: bool) -> None:
    flags = FAN_MARK_FILESYSTEM | (FAN_MARK_ADD if on else FAN_MARK_REMOVE)
    libc.call("fanotify_mark", fanotify, flags, ctypes.c_uint64(CHANGES | IS_DIR), -1, bytes(shm))


def _copy_of_fanotify(pid: int) -> int:
    number = int(fanotify_info(pid).name)
    process = os.pidfd_open(pid)
    try:
        return libc.call("syscall", SYS_PIDFD_GETFD, process, number, 0)
    finally:
        os.close(process)


def _speed(loader: Process, bare: Fanotify) -> float:
    """In batches a second. The bare reader's events are thrown away, if it has any."""
    began, batches = time.perf_counter(), loader.stdout.count("\n")
    for _ in range(4):
        time.sleep(SECONDS / 4)
        with suppress(BlockingIOError):
            while os.read(bare.fileno(), 2**16):
                pass
    return (loader.stdout.count("\n") - batches) / (time.perf_counter() - began)


def _measure(box: Sandbox, daemon: Daemon, loader: Process) -> tuple[list[list[float]], float]:
    """The speeds alone, with the daemon and with a bare reader; the daemon's share of a core.

    Stopping the daemon is not enough: the job would still pay the kernel for making events. So its
    fanotify mark is taken away too.
    """
    pid, shares = daemon.process.host_pid, []

    def switch(*, on: bool) -> None:
        _mark(daemons_group, box.shm, on=on)
        daemon.process.signal(signal.SIGCONT if on else signal.SIGSTOP)

    def alone() -> float:
        return _speed(loader, bare)

    def with_daemon() -> float:
        switch(on=True)
        time.sleep(SETTLE_SECONDS)
        before, began = cpu_seconds(pid), time.perf_counter()
        speed = _speed(loader, bare)
        shares.append((cpu_seconds(pid) - before) / (time.perf_counter() - began))
        switch(on=False)
        return speed

    def with_bare_reader() -> float:
        _mark(bare.fileno(), box.shm, on=True)
        speed = _speed(loader, bare)
        _mark(bare.fileno(), box.shm, on=False)
        return speed

    with ExitStack() as stack:
        bare, daemons_group = stack.enter_context(closing(Fanotify())), _copy_of_fanotify(pid)
        stack.callback(os.close, daemons_group)
        switch(on=False)
        speeds = {window: list[float]() for window in (alone, with_daemon, with_bare_reader)}
        for number in range(ROUNDS):
            for window in reversed(speeds) if number % 2 else speeds:  # so that drift cancels out
                speeds[window].append(window())
    return list(speeds.values()), statistics.mean(shares)


def _ratio(speeds: list[float], alone: list[float]) -> tuple[float, str]:
    ratio = sum(speeds) / sum(alone)
    error = statistics.stdev(a - b for a, b in zip(speeds, alone, strict=True))
    return ratio, f"{ratio:.3f}, standard error {error / statistics.mean(alone) / ROUNDS**0.5:.3f}"


def _compare(strategy: str, step: float) -> None:
    with Sandbox(size="8g") as box:
        daemon = Daemon(box, path=None)
        box.before_close.clear()
        loader = box.spawn(*job("dataloader", strategy, f"--step-seconds={step}"), uid=ALICE)
        loader.wait_for_output("batch 500", 120)
        (alone, with_daemon, with_bare_reader), share = _measure(box, daemon, loader)
        assert loader.running, loader.stderr
    heading(f"{strategy}, {1000 * step:.0f} ms a step")
    show("alone", f"{statistics.mean(alone):.0f} batches/s")
    ratio, figure = _ratio(with_daemon, alone)
    show("with the daemon", f"{figure}, at {share:.1%} of a core", "at least 0.98", ratio >= 0.98)
    show("with a reader that throws the events away", _ratio(with_bare_reader, alone)[1])


def dataloader(parts: str = "") -> None:
    """A DataLoader's throughput with the daemon, over that without

    One loader with two workers and four 4 KiB tensors a batch runs throughout. In 60 rounds it runs
    for 0.45 s each alone, beside a settled daemon, and beside a bare reader that throws the events
    away, which shows the kernel's part. Alone, the daemon is stopped and its fanotify mark is taken
    away, so that the kernel makes no events either. `paused` waits 2 ms a batch, as for a GPU. The
    ± is the standard error.
    """
    for part in chosen(parts, LOADERS):
        _compare(*LOADERS[part])
        turn()


def probes() -> None:
    """What the kprobes cost a DataLoader, in the virtual machine's instructions

    The guest's clock counts instructions, so this is no share of the time on real hardware. The
    loader is that of `dataloader`, with `file_descriptor` and no pause. The daemon reads nothing
    from the probes until a call is refused.
    """
    machine = VirtualMachine(attach=os.environ.get("SHMGUARD_VM"))
    with machine as vm, tempfile.TemporaryDirectory() as directory:
        package.install(vm, package.build(Path(directory)))
        Unit(vm).start_afresh()
        bench_programs.put_pytorch(vm)
        # Tiny tensors and no work on them, so that allocations weigh as much as they can.
        loader = job("dataloader", "file_descriptor", "--step-seconds=0")
        measured = vm.run("python3", job_file("probe_cost"), *loader, timeout=1800).stdout
    batch, calls, switches, per_call, per_switch = json.loads(measured)
    share = (calls * per_call + switches * per_switch) / batch
    show("a batch", f"{batch:,.0f} instructions, {calls:.1f} allocations, {switches:.0f} switches")
    show("the probes add", f"{per_call:.0f} to an allocation, {per_switch:.0f} to a context switch")
    show("their share", f"{share:.2%}", "under 0.5%", share < 0.005)
