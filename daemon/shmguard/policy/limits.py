"""Rules for the limits that nobody chose: which are raised, and when one is about to bind."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from shmguard import text
from shmguard.config import Config
from shmguard.model import wording
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Remedy, Severity
from shmguard.model.records import HOST, Mount, Process
from shmguard.policy import remedies, space

DEFAULT_OPEN_FILES = 1024
MOST_OPEN_FILES = 2**20  # a hard limit can be 2**30, and some programs close each number up to it
MANY_TENSORS = 128  # files on a mount, from which on its users' are counted
MAPPINGS, SEGMENTS = "vm.max_map_count", "kernel.shmmni"


class Step(NamedTuple):
    default: int  # the kernel's own
    raised: int


# The other SysV limits are at or near the kernel's maximum by default.
SYSCTLS = {
    MAPPINGS: Step(65530, 2**20),
    SEGMENTS: Step(4096, 32768),
    "kernel.msgmax": Step(8192, 65536),
    "kernel.msgmnb": Step(16384, 65536),
    "fs.mqueue.queues_max": Step(256, 1024),
    # Some programs ask for the largest queue, and that must still fit in the default `ulimit -q`.
    # It just does, so such a program gets only one.
    "fs.mqueue.msg_max": Step(10, 96),
}


def to_raise(values: Mapping[str, int], chosen: Collection[str]) -> dict[str, int]:
    unchosen = (name for name, value in values.items() if value == SYSCTLS[name].default)
    return {name: SYSCTLS[name].raised for name in unchosen if name not in chosen}


def has_default_open_files(limits: tuple[int, int]) -> bool:
    return DEFAULT_OPEN_FILES == limits[0] < limits[1]


def is_near(used: int, limit: int, before: Incident | None, config: Config) -> bool:
    was = before.severity if before else None
    return bool(space.level(used, limit, was, config.space_warning, critical=1))


def scope_of_limit(near: Incident) -> str | None:
    """Whose sysctl it is. The node has one limit on mappings, whichever mount a process uses."""
    if "sysctl" not in near.figures:
        return None
    return near.mount.scope if near.mount and near.figures["sysctl"] != MAPPINGS else HOST


def of_sysctls(values: Mapping[str, int], mount: Mount) -> str:
    where = mount.workload.in_words if mount.workload else "the node"
    steps = ", ".join(f"{name} to {value}" for name, value in values.items())
    return f"the kernel's default limits in {where}: {steps}"


def of_open_files(processes: Collection[Process], limits: tuple[int, int]) -> str:
    pids = text.listing(one.pid for one in processes)
    workload = next((f" of {one.workload.in_words}" for one in processes if one.workload), "")
    step = f"{DEFAULT_OPEN_FILES} to {min(limits[1], MOST_OPEN_FILES)}"
    return f"the soft open-file limit from {step} for pid {pids}{workload}, which shares tensors"


def raised(what: str, mount: Mount, processes: Collection[Process] = ()) -> Incident:
    return Incident(
        Kind.REMEDIED,
        Severity.INFO,
        f"shmguard raised {what}.",
        "Nothing to do. A limit costs nothing until it is used.",
        uid=next((one.uid for one in processes), None),
        mount=mount,
        victims=tuple(processes),
        cause=Remedy.RAISE_LIMITS,
    )


def offer(incident: Incident, config: Config) -> Incident:
    step = SYSCTLS.get(str(incident.figures.get("sysctl")))
    if step is None or step.default != incident.figures["limit"]:
        return incident
    return remedies.offer(incident, Remedy.RAISE_LIMITS, config, f"raised it to {step.raised}")


def _of_process(
    who: Process, mount: Mount, cause: str, told: str, fix: str, **figures: int | str
) -> Incident:
    return Incident(
        Kind.IPC_LIMIT,
        Severity.WARNING,  # never critical: a health check would drain the node for one job
        [wording.process(who), f" {told}. Each shared tensor that it keeps takes one."],
        f"clone() tensors from workers before keeping them. Or {fix}",
        uid=who.uid,
        mount=mount,
        victims=(who,),
        cause=cause,
        figures=figures,
    )


def near_open_files(
    who: Process, mount: Mount, used: int, limits: tuple[int, int], config: Config
) -> Incident:
    soft, hard = limits
    fix = 'put ulimit -n "$(ulimit -Hn)" in the job script.'
    if soft == hard:
        fix = "have its hard limit raised (LimitNOFILE=, limits.conf, --ulimit nofile=)."
    told = f"has {used} files open, and its limit is {soft}"
    near = _of_process(who, mount, "open_files", told, fix, used=used, limit=soft)
    if not has_default_open_files(limits):
        return near
    done = f"raised it to {min(hard, MOST_OPEN_FILES)}"
    return remedies.offer(near, Remedy.RAISE_LIMITS, config, done)


def near_mappings(who: Process, mount: Mount, used: int, limit: int, config: Config) -> Incident:
    told = f"has {used} mappings, and {MAPPINGS} is {limit}"
    fix = f"on the node: sudo sysctl -w {MAPPINGS}={max(2 * limit, SYSCTLS[MAPPINGS].raised)}"
    near = _of_process(who, mount, "mappings", told, fix, used=used, limit=limit, sysctl=MAPPINGS)
    return offer(near, config)


def near_segments(mount: Mount, used: int, limit: int, config: Config) -> Incident:
    """Of a container. The node's own are in policy/ipc_limits.py, with who made them."""
    where = mount.workload.in_words if mount.workload else mount.scope
    near = Incident(
        Kind.IPC_LIMIT,
        Severity.WARNING,
        f"{where} has {used} SysV segments, and its {SEGMENTS} is {limit}.",
        f"`ipcs -m` in there lists them. Or start it with the sysctl {SEGMENTS} set higher, up to "
        f"{SYSCTLS[SEGMENTS].raised}.",
        mount=mount,
        cause="shm_segments",
        figures={"used": used, "limit": limit, "sysctl": SEGMENTS},
        forecast='Expect "No space left on device", although df shows room.',
    )
    return offer(near, config)
