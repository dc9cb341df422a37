"""Real programs meet each fault: with no shmguard, with the guard alone, and with the remedies.

A case returns what its last job printed. It has finished if that says "done", and has died only if
it shows the error that the fault should cause. Anything else stops the benchmark.

Since each outcome is known, this also checks what `shmguard report` makes of it.
"""

import os
import re
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from all_remedies import ALL_ON
from measure import chosen, show
from support import bench_programs, package
from support.account import counts
from support.daemon import Daemon
from support.host import ALICE, BOB, job, python
from support.leftovers import KILLED, NEXT, RECLAIM_SECONDS, STAGINGS
from support.node import Node
from support.podman import Podman
from support.puppet import slurm
from support.sandbox import Sandbox
from support.vm import crash_loop
from support.vm.daemons import Unit
from support.vm.docker import Docker
from support.vm.kubernetes import Kubernetes, container
from support.vm.machine import VirtualMachine

Settings = dict[str, Any] | None

GUARD = {"guard": {"mode": "protect"}}
COLUMNS = {"no shmguard": None, "guard alone": GUARD, "remedies": {**GUARD, "remedies": ALL_ON}}

REPAIR_SECONDS = 2  # what the manual promises
FAILED = "failed"  # of a case that sees only how its job ended
JOB_SECONDS = 300
SETTLE_SECONDS = 6  # a job that runs on counts as saved after 5 s
FATES = ("preventable", "lost", "saved", "exposed")

# The buffers of two NCCL ranks, 32.6 MiB each, after a second that stands for CUDA's start.
BUFFERS = " ".join(f"allocate nccl-Ab3xQ{n} 33" for n in range(2))
NCCL = ("sh", "-c", f"work sleep 1 {BUFFERS} > /dev/null && echo done")
HANDS_OVER = """
import os, sys, time
from multiprocessing import get_context, shared_memory
segment, context = shared_memory.SharedMemory(create=True, size=4096), get_context("spawn")
lock = context.Lock()
print("ready")
while not os.path.exists(sys.argv[1]):
    time.sleep(0.1)
child = context.Process(target=id, args=[segment if sys.argv[2] == "segment" else lock])
child.start()
child.join()
print("lost" if child.exitcode else "done")
"""
MANY_SEGMENTS = """
import ctypes, os, time
libc = ctypes.CDLL(None, use_errno=True)
time.sleep(1)
for number in range(5000):
    assert libc.shmget(0, 4096, 0o1600) >= 0, f"{number}: {os.strerror(ctypes.get_errno())}"
print("done")
"""


class Case(NamedTuple):
    what: str
    run: Callable[[Settings], str]
    error: str  # a regular expression


_counted: list[dict[str, int]] = []  # by the report, as each case's daemon ends


def _count(shmguard: Any) -> None:
    time.sleep(SETTLE_SECONDS)
    _counted.append(counts(shmguard))


@contextmanager
def _node(settings: Settings) -> Iterator[Node]:
    with Node() as node:
        if settings:
            node.before_close[-1] = partial(_count, node.install_shmguard(settings))
        yield node


def _start_daemon(box: Sandbox, settings: Settings) -> None:
    if settings:
        box.before_close[-1] = partial(_count, Daemon(box, path=None, config=settings))


def _to_the_end(started: Any) -> str:
    started.wait(JOB_SECONDS)
    return str(started.output)


def _in_podman(*command: object) -> Callable[[Settings], str]:
    def run(settings: Settings) -> str:
        with Sandbox(pid_namespace=True) as box:
            podman = Podman(box)
            _start_daemon(box, settings)
            return _to_the_end(box.spawn(*podman.prefix(), *command))

    return run


@contextmanager
def _sandbox(settings: Settings, size: str = "256m") -> Iterator[Sandbox]:
    with Sandbox(size=size, pid_namespace=True) as box:
        _start_daemon(box, settings)
        yield box


def _submit(box: Sandbox, number: int, uid: int, *command: object) -> Any:
    """As a Slurm job, with no network but its own loopback."""
    offline = "unshare", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "sh"
    user = "setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"
    home = box.scratch / f"job{number}"
    box.run("install", "-d", f"--owner={uid}", home)
    return box.spawn(*offline, *user, *command, env={"HOME": home}, cgroup=slurm(number))


def _kill(box: Sandbox) -> None:
    for pid in box.pids(slurm(KILLED)):  # so that none cleans up after another
        os.kill(pid, signal.SIGSTOP)
    box.kill_cgroup(slurm(KILLED))
    time.sleep(RECLAIM_SECONDS)


def _deepspeed(settings: Settings) -> str:
    """Each rank leaves 66 MiB, although the job ends well."""
    command = bench_programs.deepspeed_all_reduce()
    with _sandbox(settings, "200m") as box:
        first = _submit(box, KILLED, BOB, *command)
        assert first.wait(JOB_SECONDS) == 0, first.output
        _kill(box)
        return _to_the_end(_submit(box, NEXT, ALICE, *command))


def _apptainer(settings: Settings) -> str:
    """It binds the node's /dev/shm. A job keeps 140 MiB there, and has up to 60 in flight."""
    options = "file_system", "--workers=1", "--keep=7", f"--tensor-bytes={5 << 20}"
    with _sandbox(settings) as box:
        loader = *bench_programs.apptainer(box), *job("dataloader", *options)
        _submit(box, KILLED, BOB, *loader).wait_for_output("batch 20\n", JOB_SECONDS)
        _kill(box)
        return _to_the_end(_submit(box, NEXT, ALICE, *loader, "--batches=20"))


def _open_files(settings: Settings) -> str:
    loader = job("dataloader", "file_descriptor", "--batches=500", "--keep=500")
    with _sandbox(settings) as box:
        return _to_the_end(_submit(box, NEXT, ALICE, "prlimit", "--nofile=1024:", *loader))


def _after_a_killed_job(name: str) -> Callable[[Settings], str]:
    def run(settings: Settings) -> str:
        staging = STAGINGS[name]
        with staging.sandbox() as box:
            _start_daemon(box, settings)
            staging.kill_a_job(box)
            time.sleep(RECLAIM_SECONDS)
            return "done" if staging.next_job_finishes(box) else FAILED

    return run


def _mode_755(settings: Settings) -> str:
    with _node(settings) as node:
        node.run("chmod", "755", "/dev/shm")
        time.sleep(REPAIR_SECONDS)
        return _to_the_end(node.start_job(*job("multiprocessing_mix", "spawn"), uid=ALICE))


def _dataloader_at_logout(settings: Settings) -> str:
    with _node(settings) as node:
        loader = node.start_job(*job("dataloader", "file_system", "--batches=600"), uid=ALICE)
        loader.wait_for_output("batch 5\n", JOB_SECONDS)
        node.log_in_and_out(ALICE)
        return _to_the_end(loader)


def _hand_over_at_logout(what: str) -> Callable[[Settings], str]:
    def run(settings: Settings) -> str:
        with _node(settings) as node:
            gate = node.scratch / "gate"
            parent = node.start_job(*python("-c", HANDS_OVER, gate, what), uid=ALICE)
            parent.wait_for_output("ready")
            node.log_in_and_out(ALICE)
            gate.touch()
            return _to_the_end(parent)

    return run


def _sysv_at_logout(settings: Settings) -> str:
    with _node(settings) as node:
        worker = node.start_job(*job("ipc_objects", "sem:7", "--work"), uid=ALICE)
        worker.wait_for_output("step 1\n")
        node.log_in_and_out(ALICE)
        last = f"step {worker.output.count('step') + 20}\n"
        node.wait_for(lambda: last in worker.output or not worker.running)
        return "done" if worker.running else str(worker.output)


def _run(case: Case) -> None:
    outcomes = []
    _counted.clear()
    for settings in COLUMNS.values():
        output = case.run(settings)
        finished = bool(re.search(r"(?m)^done$", output))
        assert finished or re.search(case.error, output), f"{case.what}:\n{output[-4000:]}"
        outcomes.append("finishes" if finished else "dies")
    met = (outcomes[0], outcomes[-1]) == ("dies", "finishes")
    show(case.what, "".join(f"{one:<13}" for one in outcomes), "dies first, finishes last", met)
    words, is_true = [""], True
    for outcome, counted in zip(outcomes[1:], _counted, strict=True):
        words.append(next((fate for fate in FATES if fate in counted), "nothing"))
        wrong = "saved" if outcome == "dies" else "lost"
        is_true &= wrong not in counted and counted.get("lost", 0) + counted.get("saved", 0) <= 1
    show("  the report counts it as", "".join(f"{w:<13}" for w in words), "nothing false", is_true)


def _table(asked: str, **cases: Case) -> None:
    rows = chosen(asked, cases)
    show("", "".join(f"{one:<13}" for one in COLUMNS))
    for row in rows:
        _run(cases[row])


def survival(asked: str = "") -> None:
    """Which jobs live through each fault

    Each case runs once in each column. A job starts 2 s after a `chmod`, and 10 s after the job
    before it has ended.
    """
    large = job("dataloader", "file_descriptor", "--batches=20", f"--tensor-bytes={10 << 20}")
    segments, full, lost = python("-c", MANY_SEGMENTS), "Bus error|No space", "FileNotFoundError"
    _table(
        asked,
        podman=Case("DataLoader, default Podman container", _in_podman(*large), full),
        openmpi=Case("Open MPI, after a killed job", _after_a_killed_job("openmpi"), FAILED),
        mpich=Case("MPICH, after a killed job", _after_a_killed_job("mpich"), FAILED),
        sysv=Case(
            "shmget, after a killed job's SysV segments", _after_a_killed_job("sysv"), FAILED
        ),
        deepspeed=Case("DeepSpeed, after another user's job", _deepspeed, "SIGSEGV|SIGBUS"),
        apptainer=Case("DataLoader in Apptainer, after a killed job", _apptainer, full),
        open_files=Case("DataLoader, open-file limit", _open_files, "Too many open files|ancdata"),
        shmmni=Case("shmget, a container's kernel.shmmni", _in_podman(*segments), "4096: No space"),
        mode=Case("multiprocessing, mode 755", _mode_755, "Permission denied"),
        logout=Case("DataLoader, logout", _dataloader_at_logout, "could not unlink|unable to open"),
        shared_memory=Case("SharedMemory, logout", _hand_over_at_logout("segment"), lost),
        lock=Case("multiprocessing lock, logout", _hand_over_at_logout("lock"), lost),
        semaphore=Case(
            "SysV semaphore, logout", _sysv_at_logout, "Invalid argument|Identifier removed"
        ),
    )


class _Guest:
    def __init__(self, vm: VirtualMachine) -> None:
        self._vm, self._docker, self._cluster = vm, Docker(vm), Kubernetes(vm)
        self._has_cluster = False

    def _set_up(self, settings: Settings) -> None:
        unit = Unit(self._vm)
        unit.start_afresh(settings) if settings else unit.stop()

    def counted(self, run: Callable[[Settings], str]) -> Callable[[Settings], str]:
        def run_and_count(settings: Settings) -> str:
            output = run(settings)
            if settings:
                _count(Unit(self._vm))
            return output

        return run_and_count

    def map_limit(self, settings: Settings) -> str:
        """Emulation is too slow for 65,530 tensors, so plain mappings stand for most of them."""
        bench_programs.put_pytorch(self._vm)
        self._set_up(None)
        # An earlier run may have raised it, and noted that on the mount.
        self._vm.sh(
            "sysctl vm.max_map_count=65530; umount -l /dev/shm; mount -t tmpfs shm /dev/shm"
        )
        self._set_up(settings)
        kept = "--mappings=64000", "--tensors=100", "--batches=20", "--keep=20"
        loader = job("dataloader", "file_system", "--workers=1", *kept)
        started = self._vm.start_job(*loader, uid=ALICE)
        started.wait()
        return str(started.output)

    def nccl_in_docker(self, settings: Settings) -> str:
        self._docker.start()
        self._set_up(settings)
        started = self._docker.run(*NCCL)
        started.wait()
        output = str(started.output)
        self._docker.clean()
        return output

    @contextmanager
    def _cluster_with(self, settings: Settings) -> Iterator[Kubernetes]:
        if not self._has_cluster:
            self._cluster.start()
            self._has_cluster = True
        self._set_up(settings)
        try:
            yield self._cluster
        finally:
            self._cluster.clean()

    def nccl_in_a_pod(self, settings: Settings) -> str:
        with self._cluster_with(settings) as cluster:
            pod = cluster.start_pod("survivor", container(*NCCL))
            pod.wait()
            return str(pod.output())

    def crash_loop(self, settings: Settings) -> str:
        with self._cluster_with(settings) as cluster:
            pod = crash_loop.start(cluster)
            return "done" if crash_loop.comes_up(pod, tries=2) else FAILED

    def vllm(self, settings: Settings) -> str:
        with self._cluster_with(settings) as cluster:
            pod = crash_loop.start(cluster, script=crash_loop.VLLM)
            is_up = crash_loop.comes_up(pod, tries=1) and crash_loop.restarts(pod) == 1
            return "done" if is_up else str(pod.status)


def survival_vm(asked: str = "") -> None:
    """The same for the map limit, Docker and Kubernetes, in the virtual machine

    NCCL and vLLM need a GPU, so a small program makes their segments. Each case runs once in each
    column.
    """
    with tempfile.TemporaryDirectory() as directory:
        deb = package.build(Path(directory))
        with VirtualMachine(attach=os.environ.get("SHMGUARD_VM")) as vm:
            package.install(vm, deb)
            guest, full = _Guest(vm), "No space"
            counted = guest.counted
            _table(
                asked,
                maps=Case(
                    "DataLoader, map limit", counted(guest.map_limit), "unable to mmap.*allocate"
                ),
                docker=Case(
                    "NCCL-sized buffers, Docker's default", counted(guest.nccl_in_docker), full
                ),
                pod=Case("NCCL-sized buffers, a pod's default", counted(guest.nccl_in_a_pod), full),
                crash_loop=Case(
                    "Crash-looping pod, full emptyDir", counted(guest.crash_loop), FAILED
                ),
                vllm=Case(
                    "Crashed vLLM pod, its first restart", counted(guest.vllm), "'exitCode': 135"
                ),
            )
