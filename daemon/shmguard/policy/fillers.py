"""Who fills a mount that runs out, and whether it does so by keeping its DataLoader's batches."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from shmguard import text
from shmguard.model import wording
from shmguard.model.census import bytes_in, total_by
from shmguard.model.incident import Incident, Party
from shmguard.model.kinds import Kind
from shmguard.model.own_cause import Fill
from shmguard.model.records import Process, Segment

_TENSOR = re.compile(r"torch_(?P<maker>\d+)_")
# A DataLoader fetches two batches a worker ahead, and holds them all while one worker is late.
_TENSORS_A_WORKER = 6  # large ones, of which a batch seldom has more than three
_KEPT_SHARE = 2 / 3  # of what the job has. A sound loader has most of its batches in the workers
_OTHERS_FIRST = "Other work had the room, so see first whether that can use less. "


def _party(segment: Segment) -> Party:
    return Party(segment.uid, segment.workload)


def _keeper(segment: Segment) -> Process | None:
    """The workers of a later epoch inherit what their parent has kept."""
    pids = {one.pid for one in segment.holders}
    eldest = [one for one in segment.holders if one.parent not in pids]
    return eldest[0] if len(eldest) == 1 else None


def _kept_batches(segments: Iterable[Segment]) -> Iterator[Segment]:
    """Tensors that one process holds from several workers, and more than those fetch ahead.

    What one process made can be a single batch of many tensors, or a data set shared on purpose.
    """
    held, makers = defaultdict(list), defaultdict(set)
    for one in segments:
        if (name := _TENSOR.match(one.name)) and (keeper := _keeper(one)):
            held[keeper].append(one)
            makers[keeper].add(name["maker"])
    for keeper, tensors in held.items():
        workers, largest = len(makers[keeper]), max(one.allocated / one.count for one in tensors)
        if workers > 1 and bytes_in(tensors) > _TENSORS_A_WORKER * workers * largest:
            yield from tensors


def _naming_the_largest(
    blow: Incident, filler: Party, fill: Fill, users: Iterable[Party]
) -> Incident:
    """Unless its victim was alone, or the count is from before the mount filled."""
    victim = blow.victims[0]
    size, asked = (int(blow.figures.get(key) or 0) for key in ("size_bytes", "requested_bytes"))

    def is_victims(one: Party) -> bool:
        return one.workload == victim.workload if one.workload else one.uid == victim.uid

    if filler.uid is None or all(map(is_victims, users)) or 2 * (fill.counted + asked) < size:
        return blow
    who = wording.user(filler.uid, filler.workload)
    message = [*blow.message, " The largest user was ", who, f", with {text.size(fill.amount)}."]
    is_crowded_out = not is_victims(filler) and fill.amount > asked
    return replace(blow, message=message, advice=_OTHERS_FIRST * is_crowded_out + blow.advice)


def add_to(incident: Incident, segments: Sequence[Segment], *, files: bool = False) -> Incident:
    if not (totals := total_by(_party, segments, files=files)):
        return incident
    ((filler, amount),) = totals.most_common(1)
    kept = list(_kept_batches(one for one in segments if _party(one) == filler))
    is_hoard = total_by(_party, kept, files=files)[filler] >= _KEPT_SHARE * amount
    is_job = bool(filler.workload and filler.workload.is_job)
    kept_tensors = sum(one.count for one in kept) if is_hoard else 0
    fill = Fill(filler.uid, is_job, amount, totals.total(), kept_tensors)
    incident = replace(incident, filler=filler, fill=fill)
    is_blow = incident.kind in (Kind.REFUSED, Kind.SIGBUS)
    return _naming_the_largest(incident, filler, fill, totals) if is_blow else incident
