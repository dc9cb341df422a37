"""Rules for a user whose quota runs out while the mount still has room."""

from collections.abc import Iterable

from shmguard import text
from shmguard.config import Config
from shmguard.model.census import Census, MountCensus
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.limits import UserQuota
from shmguard.model.records import Space
from shmguard.policy import advice
from shmguard.policy.conditions import Problems
from shmguard.policy.space import bytes_level

CAUSE = "quota"


def _near_quota(counted: MountCensus, quota: UserQuota) -> Incident:
    own = [segment for segment in counted.summary if segment.uid == quota.uid]
    return Incident(
        Kind.SPACE_LOW,
        Severity.WARNING,  # never critical: a health check would drain the node for one user
        f"uid {quota.uid} has used {text.size(quota.used)} of a quota of "
        f"{text.size(quota.limit)} on {counted.mount}.",
        advice.more_quota(counted.mount, counted.space.size, 2 * quota.used),
        uid=quota.uid,
        mount=counted.mount,
        victims=tuple(dict.fromkeys(holder for segment in own for holder in segment.holders[:1])),
        size=quota.used,
        cause=CAUSE,
        figures={"limit_bytes": quota.limit, "room_bytes": quota.room},
        forecast='Expect "Disk quota exceeded" or "Bus error" while df shows room.',
    )


def running_out(census: Census, config: Config, active: Iterable[Incident] = ()) -> Problems:
    """`active` are the problems so far, which end only well below the threshold."""
    warned = {(one.mount, one.uid) for one in active if one.cause == CAUSE}
    found: Problems = {}
    for counted in census.mounts.values():
        for quota in counted.quotas:
            before = Severity.WARNING if (counted.mount, quota.uid) in warned else None
            binds_first = not counted.space.size or quota.room < counted.space.free
            if binds_first and bytes_level(Space(quota.limit, quota.used, 0, 0), before, config):
                found[counted.mount.id, quota.uid] = _near_quota(counted, quota)
    return found
