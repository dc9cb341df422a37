"""Tells which data a job made and nobody else has used. In doubt, all of it in that tree stays."""

import stat
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from math import inf

from shmguard import clock
from shmguard.model.census import MountCensus
from shmguard.model.deletion import keeps_file
from shmguard.model.records import HOST, Entry, Mount, Process, Stamp, Workload
from shmguard.model.segments import SegmentTable, Traits

CAUSE = "own_files"
# As a Life's `shared_at`: some opens were missed. It is so long ago that no leftover waits for it.
UNWATCHED = -inf
MOST_NAMES = 120_000  # that one user has in directories

_YOUNG_SECONDS = 5.0  # a name's watch begins by this age
_TOO_MANY = f"the daemon has no record of all in it (it keeps {MOST_NAMES:,} names for each user)"


def outlasts_jobs(mount: Mount) -> bool:
    return mount.scope == HOST or mount.shared


def maker_of(entry: Entry | None, above: Process | None, older: int) -> Process | None:
    """One that was not seen is its directory's, `above`, unless the file is older than that.

    `older` is the directory's inode: tmpfs counts them up.
    """
    if entry and entry.maker and entry.maker.workload:
        return entry.maker
    return above if entry and entry.inode > older > 0 else None


def _is_watched(entry: Entry) -> bool:
    return bool(entry.life and entry.life.watched) or clock.now() - entry.born < _YOUNG_SECONDS


class Makers:
    """Is shown each name of a walk, parents first, and notes in `counted` why a tree must stay."""

    def __init__(self, counted: MountCensus) -> None:
        self._counted = counted
        self._directories: dict[str, tuple[Process, Entry]] = {}

    def of(self, name: str, stamp: Stamp, entry: Entry | None, *, is_data: bool) -> Process | None:
        """Who made it, if it is a job's data or lies in that."""
        counted, (directory, _, _) = self._counted, name.rpartition("/")
        above, parent = self._directories.get(directory, (None, None))
        if not (is_data or above):
            return None
        top, is_directory = name.partition("/")[0], stat.S_ISDIR(stamp.mode)
        maker = maker_of(entry, above if is_data else None, parent.inode if parent else 0)
        is_inside = bool(above and maker and above.workload == maker.workload)
        if directory and not entry:
            counted.unrecorded.add(directory)
        if above and not is_inside:
            if maker and is_directory and directory == top:
                counted.common.add(top)  # as `mkdir -p alice/$JOB` makes
            else:
                why = f"{name} is not known to be the job's" if entry else _TOO_MANY
                counted.spoilt.setdefault((top, above.workload), why)
        if not (maker and entry):
            if directory and not is_directory:  # it may be of one set with any job's files here
                counted.spoilt.setdefault((top, None), f"{name} is not known to be the job's")
            return None
        if is_directory:
            self._directories[name] = maker, entry
        shared_at, why = entry.life and entry.life.shared_at, ""
        is_covered = is_directory or (is_inside and parent and _is_watched(parent))
        if shared_at == UNWATCHED or not (is_covered or _is_watched(entry)):
            why = f"the daemon may have missed an open of {name}"
        elif shared_at:
            why = f"another workload has used {name}"
        elif stamp.uid != maker.uid:
            why = f"{name} has another owner"
        elif stat.S_ISSOCK(stamp.mode):
            why = f"nothing shows whether the socket {name} is in use"
        if why:
            counted.spoilt.setdefault((top, maker.workload), why)
        return maker


def _in_use(segments: SegmentTable) -> dict[str, str]:
    """By directory, a name that is held: itself, or a file in it."""
    rows = segments.rows(lambda alike: bool(alike.holders))
    held = ((segments[row].name, segments.traits[row]) for row in rows)
    found = {name if alike.is_directory else name.rpartition("/")[0]: name for name, alike in held}
    return found | {"": ""}


def trees(
    counted: MountCensus, wanted: Callable[[Traits], bool], keep: Sequence[str]
) -> Iterator[tuple[str, list[int], str | None]]:
    """What each job has below each top-level name: that name, the rows, and why they must stay."""
    segments, spoilt = counted.segments, dict(counted.spoilt)
    found = defaultdict[tuple[str, Workload | None], list[int]](list)
    in_common, in_use = Counter[object](), _in_use(segments)
    for row in segments.rows(lambda alike: alike.own and wanted(alike)):
        name, alike = segments[row].name, segments.traits[row]
        key = name.partition("/")[0], alike.creator.workload if alike.creator else None
        if name not in counted.common:
            found[key].append(row)
        in_common[key] += name.rpartition("/")[0] in counted.common
        if in_common[key] > 1:  # so it is more than the way to the job's own directory
            spoilt[key] = f"another workload has a directory in {key[0]}"
        elif alike.holders:
            spoilt[key] = f"{name} is in use"
        elif neighbour := in_use.get(name.rpartition("/")[0]):
            spoilt.setdefault(key, f"{neighbour} is in use")
        elif keeps_file(keep, counted.mount, name):
            spoilt[key] = f"leaks.keep matches {name}"
        elif key[0] in counted.unread or name.rpartition("/")[0] in counted.unrecorded:
            spoilt[key] = "not all of it could be read" if key[0] in counted.unread else _TOO_MANY
    for (top, job), rows in found.items():
        yield top, rows, spoilt.get((top, job)) or spoilt.get((top, None))
