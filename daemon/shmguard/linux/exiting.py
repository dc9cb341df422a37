"""Tell whether a process is exiting, without stopping it."""

import re
from collections.abc import Sequence
from contextlib import suppress

from shmguard.linux import procfs
from shmguard.linux.procfs import MAX_THREADS, Stat
from shmguard.linux.stack import AddressSpace, address_space
from shmguard.model.census import Exiting

_MPI = re.compile(rb"/libmpi(?:ch|_\w+)?\.so[.\d]*(?: \(deleted\))?$")
# What an MPI waits in: itself, its runtime, or a transport.
_BELOW_MPI = re.compile(
    r"libmpi|libopen-|mca_|libpmi|libpals|libevent|libuc[cpst]|libhcoll|libfabric|libpsm|libmlx"
)
_COLLECTIVES = re.compile(r"libtorch_|lib[nr]ccl")
# Each launcher's variables for the job's size, and for the part of it on this node.
_SIZES = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_SIZE", "MPI_LOCALNRANKS"),
    ("PMI_SIZE", "PMI_LOCAL_SIZE"),
    ("WORLD_SIZE", "LOCAL_WORLD_SIZE"),
)


def exiting(pid: int) -> Exiting | None:
    """How the process is exiting just now. None if it is not, is gone, or cannot be read."""
    try:
        leader = procfs.stat(pid, pid)
        tids = procfs.threads(pid)[:MAX_THREADS]
        if not leader.leaving:
            with address_space(pid) as space:
                return _in_exit_handlers(space, leader, tids) or _in_python_exit(space, leader)
        tasks = list(procfs.thread_stats(pid))
    except OSError:
        return None
    if stuck := held_in_kernel(tasks):
        return Exiting("kernel", None, _wchan(pid, stuck.tid))
    survivor = next((task.tid for task in tasks if not task.leaving), None)
    if survivor is None:
        return None
    library = None
    with suppress(OSError), address_space(survivor) as space:
        if found := _in_exit_handlers(space, leader, tids[1:]):
            return found
        if registers := _registers(pid, survivor):
            library = space.library(registers[1], space.stack_above(registers[0]))
    return Exiting("zombie_leader", library, _wchan(pid, survivor))


def is_orphaned_worker(pid: int) -> bool:
    """Whether it is a fork that got its GPU from a parent that has gone. It cannot use that GPU."""
    with suppress(OSError):
        own = procfs.stat(pid)
        if not own.flags & procfs.PF_FORKNOEXEC or own.session == pid:
            return False
        # A fork has its parent's stack, and whoever adopts it has another.
        parent = procfs.stat(own.parent)
        if parent.leaving or parent.stack_base == own.stack_base:
            return False
        # A daemon forks first and takes its GPU later. Then it has CUDA's threads or ROCm's
        # mappings, which no fork inherits.
        has_context = any(task.comm.startswith("cuda") for task in procfs.thread_stats(pid))
        return not has_context and "/dev/dri/renderD" not in procfs.read(f"/proc/{pid}/maps")
    return False


def held_in_kernel(tasks: Sequence[Stat]) -> Stat | None:
    """The thread that keeps a process from ending, once none will run the program's code again.

    The usual one is in state D, closing a device. A driver can also spin, so any state counts.
    """
    live = [task for task in tasks if task.state not in "ZX"]
    waiting = [task for task in live if task.leaving and task.state == "D"]
    # The other threads of a killed process may be in D too, without having begun their exit.
    if waiting and all(task.leaving or task.state == "D" for task in live):
        return waiting[0]
    return live[0] if live and all(task.leaving for task in live) else None


def _in_exit_handlers(space: AddressSpace, leader: Stat, tids: list[int]) -> Exiting | None:
    # Any thread may call exit, and the others carry on meanwhile.
    for tid in tids:
        if registers := _registers(leader.tid, tid):
            pointer, counter = registers
            frames = space.frames_inside_exit(space.stack_above(pointer))
            if frames is not None:
                library = space.library(counter, frames)
                return _handlers(space, frames, library, _wchan(leader.tid, tid))
        # A thread that spins shows no stack pointer, but the main stack's base is known.
        elif tid == leader.tid:
            frames = space.frames_inside_exit(space.stack_below(leader.stack_base))
            if frames:
                return _handlers(space, frames, None, None)
    return None


def _handlers(
    space: AddressSpace, frames: bytes, library: str | None, wchan: str | None
) -> Exiting:
    # A stack keeps remains of calls that have returned, so the innermost frame must agree.
    agrees = library is None or bool(_BELOW_MPI.match(library))
    in_mpi = agrees and space.returns_into(_MPI, frames)
    return Exiting("exit_handlers", library, wchan, in_mpi, in_mpi and _spans_nodes(space.tid))


def _in_python_exit(space: AddressSpace, leader: Stat) -> Exiting | None:
    """Python waits for threads, atexit's handlers and children before it calls exit."""
    registers = _registers(leader.tid, leader.tid)
    stack = space.stack_above(registers[0]) if registers else space.stack_below(leader.stack_base)
    if (frames := space.frames_inside_python_exit(stack)) is None:
        return None
    library = (registers and space.library(registers[1], frames)) or ""
    if _BELOW_MPI.match(library) or _COLLECTIVES.match(library):
        return Exiting("python_exit", library, None, True, _spans_nodes(space.tid))
    return Exiting("python_exit", None, None)


def _spans_nodes(tid: int) -> bool:
    """Whether its launcher has told this rank of ranks on other nodes."""
    environment = procfs.read(f"/proc/{tid}/environ").split("\0")
    settings = dict(one.partition("=")[::2] for one in environment)
    for total, local in _SIZES:
        if total in settings and local in settings:
            return settings[total] != settings[local]
    return settings.get("SLURM_STEP_NUM_NODES", "1") != "1"


def _registers(pid: int, tid: int) -> tuple[int, int] | None:
    """The stack pointer and program counter of a thread that is neither running nor gone."""
    fields = procfs.read_or_empty(f"/proc/{pid}/task/{tid}/syscall").split()
    return (int(fields[-2], 16), int(fields[-1], 16)) if len(fields) >= 3 else None


def _wchan(pid: int, tid: int) -> str | None:
    name = procfs.read_or_empty(f"/proc/{pid}/task/{tid}/wchan")
    return None if name in ("", "0") else name
