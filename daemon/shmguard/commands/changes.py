"""Shows a change once. The audit trail has two records of it: its start and its result."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from shmguard import text
from shmguard.commands.requester import still_runs
from shmguard.model.kinds import Kind
from shmguard.model.records import Json

RESULTS = (Kind.REAPED, Kind.REMEDIED, Kind.FIXED, Kind.GUARD_CHANGED, Kind.CHANGE_FAILED)
_SLACK_SECONDS = 60  # a result can be worded, and so dated, before its change starts


def message(shown: Json) -> str:
    """Of an incident that has passed through `once`."""
    if "under_way" not in shown:
        return str(shown["message"])
    state = "Under way" if shown["under_way"] else "Interrupted, and perhaps partly done"
    return f"{state}: {shown['message'].replace('is about to', 'began to', 1)}"


def once(
    found: Sequence[Json],
    results_since: Callable[[float], Iterable[Json]],
    by_daemon: Container[str],
    *,
    keep_starts: bool,
) -> Iterator[Json]:
    """Gives each start's result in its place, or else marks whether it is still `under_way`.

    The result may lie outside what was `found`. `by_daemon` has the daemon's unfinished changes.
    """
    results = {one["change"]: one for one in found if one["kind"] in RESULTS}
    starts = (one for one in found if one["kind"] == Kind.CHANGE_STARTED)
    lone = {one["id"]: one for one in starts if one["id"] not in results}
    # Asked before the results are read, or a change that ended in between would seem interrupted.
    going_on = {
        key
        for key, one in lone.items()
        if key in by_daemon or still_runs(one["requested_by"], text.epoch(one["time"]))
    }
    if lone:
        earliest = min(text.epoch(one["time"]) for one in lone.values()) - _SLACK_SECONDS
        results |= {one["change"]: one for one in results_since(earliest)}
    for one in found:
        if one["id"] in results:
            yield one if keep_starts else results[one["id"]]
        elif one["id"] in lone:
            yield one | {"under_way": one["id"] in going_on}
        else:
            yield one
