"""Rules for raising a container's /dev/shm from the size that nobody chose."""

from dataclasses import dataclass

from shmguard import text
from shmguard.config import Config
from shmguard.model.incident import Incident, Problems
from shmguard.model.kinds import Kind, Remedy, Severity
from shmguard.model.records import Mount
from shmguard.policy import advice, remedies

_MIB, _GIB = 2**20, 2**30
# Podman reads its default, "65536k", in thousands. So its `--shm-size 64m` is another size.
_DEFAULTS = {
    **dict.fromkeys(("docker", "ecs", "kubernetes", "nerdctl"), 64 * _MIB),
    **dict.fromkeys(("podman", "quadlet"), 65_536_000),
}
_PREVENTED = (Kind.UNDERSIZED, Kind.SPACE_LOW, Kind.SIGBUS)


@dataclass(frozen=True)
class Growth:
    mount: Mount
    before: int
    after: int

    @property
    def change(self) -> str:
        return (
            f"{self.mount} from its default of {text.size(self.before)} to {text.size(self.after)}"
        )


def default_size(mount: Mount) -> int | None:
    """The size that it has unless someone chose one. None if it is not a runtime's own mount."""
    if mount.workload is None or mount.source != advice.RUNTIMES_SOURCE:
        return None
    return _DEFAULTS.get(mount.workload.runtime or "")


def _limit(config: Config, memory: int) -> int:
    wanted = config.grow_limit * memory if config.grow_limit <= 1 else config.grow_limit
    return int(wanted) // _MIB * _MIB


def plan(mount: Mount, size: int, config: Config, ram: int) -> Growth | None:
    after = _limit(config, min(mount.memory_limit or ram, ram))
    return Growth(mount, size, after) if default_size(mount) == size and after > size else None


def _figures(growth: Growth) -> dict[str, int]:
    return {"default_bytes": growth.before, "size_bytes": growth.after}


def grown(growth: Growth) -> Incident:
    return Incident(
        Kind.REMEDIED,
        Severity.INFO,
        f"shmguard raised {growth.change}.",
        "Nothing to do. The size is a ceiling, and costs no memory until it is used.",
        mount=growth.mount,
        cause=Remedy.GROW,
        figures=_figures(growth),
    )


def outgrown(growth: Growth, peak: int) -> Incident:
    mount, gib = growth.mount, -(-growth.after // _GIB)
    leaves_room = mount.memory_limit is None or gib * _GIB < mount.memory_limit
    how = advice.set_size(mount, gib) if leaves_room else advice.resize(mount, gib)
    message = (
        f"{mount} has held {text.size(peak)}, more than its default of {text.size(growth.before)}. "
        f"That fitted only because shmguard had raised it. To make that permanent: {how}"
        "   (for its next start)."
    )
    return Incident(
        Kind.OUTGROWN,
        Severity.INFO,
        message,
        how,
        uid=mount.workload.owner or None if mount.workload else None,
        mount=mount,
        cause="default_size",
        figures={**_figures(growth), "peak_bytes": peak},
    )


def offer(incident: Incident, config: Config) -> Incident:
    mount, size = incident.mount, incident.figures.get("size_bytes")
    default = default_size(mount) if mount and incident.kind in _PREVENTED else None
    if mount is None or default is None or size != default:
        return incident
    if mount.memory_limit is None and config.grow_limit <= 1:
        limit = f"{config.grow_limit:.0%} of RAM"
    elif (after := _limit(config, mount.memory_limit or 0)) > default:
        limit = text.size(after)
    else:
        return incident
    return remedies.offer(incident, Remedy.GROW, config, f"raised it to {limit} as it started")


def with_offers(found: Problems, config: Config) -> Problems:
    return {key: offer(incident, config) for key, incident in found.items()}
