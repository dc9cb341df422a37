"""Answers the query socket. Each answer is cut down to what the asking user may see."""

import contextlib
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

import trio

from shmguard import clock, text
from shmguard.commands.events import MOST_EVENTS, Listing, Selection, is_on_record
from shmguard.commands.report import judged
from shmguard.commands.report import make as make_report
from shmguard.config import accepted
from shmguard.config.writing import to_yaml
from shmguard.errors import ShmguardError
from shmguard.explain import lookup
from shmguard.model import spelling
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.order import Order
from shmguard.model.records import Json, MountId
from shmguard.policy import exposure, notices
from shmguard.publish import report
from shmguard.service.census import Censuses
from shmguard.service.job_notices import JobNotices
from shmguard.service.node import Node
from shmguard.service.reaping import Reaping
from shmguard.service.settings import Settings

MOST_EVENTS_FOR_A_USER = 500  # each of their connections holds this many in memory

_LONGEST_WAIT_SECONDS = 5.0


def _only(request: Json) -> set[MountId] | None:
    wanted = request.get("mounts")
    return None if wanted is None else {(device, inode, fsid) for device, inode, fsid in wanted}


def _asked_about(request: Json, viewer: int) -> int:
    uid: int = request.get("uid") or viewer
    if not report.may_see(viewer, uid):
        raise ShmguardError("only root can ask about another user's job")
    return uid


def _visible(records: Iterable[Json], selection: Selection, viewer: int) -> list[Json]:
    """It must still fit once it is cut down, or a user could search for another's workload."""
    shown = (report.incident_for(viewer, one) for one in records if selection.fits(one))
    return [one for one in shown if one and selection.fits(one)]


class Queries:
    """An operation is a method `_op_NAME(request, viewer)` that yields its results.

    It runs in a borrowed thread, and reaches the duties through `trio.from_thread`.
    """

    def __init__(
        self,
        node: Node,
        settings: Settings,
        censuses: Censuses,
        reaping: Reaping,
        job_notices: JobNotices,
        catch_up: Callable[[], object],
    ) -> None:
        self._view, self._ledger = node.view, node.ledger
        self._reporter, self._recorder = node.reporter, node.recorder
        self._settings, self._censuses, self._reaping = settings, censuses, reaping
        self._job_notices, self._catch_up = job_notices, catch_up

    def answer(self, request: Json, viewer: int) -> Iterator[Any]:
        operation = getattr(self, f"_op_{request['op']}", None)
        if operation is None:
            raise ShmguardError(f"the daemon does not know {request['op']!r}")
        if wait := min(float(request.get("wait", 0)), _LONGEST_WAIT_SECONDS):
            trio.from_thread.run(self._censuses.refresh, wait, viewer)
        yield from operation(request, viewer)

    def _op_watches(self, request: Json, viewer: int) -> Iterator[bool]:
        yield (_only(request) or set()) <= self._view.found.mounts.keys()

    def _op_status(self, request: Json, viewer: int) -> Iterator[Json]:
        yield report.status(self._view, viewer, _only(request))

    def _op_conditions(self, request: Json, viewer: int) -> Iterator[Json]:
        view = self._view
        yield {
            "conditions": report.conditions(view, viewer, _only(request)),
            "guard": report.guard(view),
            "blind_spots": [text.printable(blind_spot) for blind_spot in view.all_blind_spots],
        }

    def _op_config(self, request: Json, viewer: int) -> Iterator[Json]:
        file = self._settings.file  # the view's settings may have words of a file that is private
        settings = to_yaml(file.overridden(file.last_accepted))
        yield {"file": accepted.source(file.path), "settings": settings}

    def _op_reload(self, request: Json, viewer: int) -> Iterator[str]:
        if viewer not in (0, os.geteuid()):
            raise ShmguardError("only root can reload the daemon")
        trio.from_thread.run(self._settings.reload)
        yield accepted.source(self._settings.file.path)

    def _op_guard(self, request: Json, viewer: int) -> Iterator[Json]:
        yield report.guard(self._view)

    def _op_needing_guard(self, request: Json, viewer: int) -> Iterator[list[tuple[int, str, str]]]:
        census = self._view.census
        jobs = exposure.jobs_needing_guard(census) if census else []
        yield [job for job in jobs if report.may_see(viewer, job[0])]

    def _op_sweeps_due(self, request: Json, viewer: int) -> Iterator[tuple[int, float]]:
        for uid, due in self._view.sweeps_due.items():
            if report.may_see(viewer, uid):
                yield uid, clock.from_monotonic(max(due, clock.now()))

    def _op_ls(self, request: Json, viewer: int) -> Iterator[Json]:
        yield report.age(self._view)
        yield from report.segments(self._view, viewer, _only(request))

    def _op_peaks(self, request: Json, viewer: int) -> Iterator[Json]:
        trio.from_thread.run(self._recorder.flush, _LONGEST_WAIT_SECONDS)
        history, since = self._recorder.history, float(request.get("since", 0))
        stored = history.peaks(since, MOST_EVENTS)
        shown = [one for one in stored if not one.workload or report.may_see(viewer, one.uid)]
        first_hour = stored[-1].hour if len(stored) == MOST_EVENTS else since
        yield from judged(history, shown, first_hour, clock.wall())

    def _op_report(self, request: Json, viewer: int) -> Iterator[Json]:
        trio.from_thread.run(self._recent)
        found = make_report(self._recorder.history, self._view.config, request, viewer or None)
        yield found | {"blind_spots": list(map(text.printable, self._view.all_blind_spots))}

    def _op_notices(self, request: Json, viewer: int) -> Iterator[Json]:
        if viewer != 0:
            raise ShmguardError("only root can ask for a job's notices")
        job = request["names"], request["uid"], request["failed"]
        yield from map(asdict, trio.from_thread.run(self._job_notices.ask, *job))

    def _op_task_notices(self, request: Json, viewer: int) -> Iterator[str]:
        found = trio.from_thread.run(self._job_notices.ask_for_task, int(request["pid"]), viewer)
        yield from (f"{notices.MARK} {line}" for line in notices.as_lines(found))

    def _op_knows(self, request: Json, viewer: int) -> Iterator[bool]:
        typed, census, uid = str(request["workload"]), self._view.census, viewer or None
        present = census.workloads(uid) if census else ()
        recent = [one for _, one in list(self._reporter.recent) if uid in (None, one.uid)]
        in_memory = [*present, *(workload for one in recent for workload in one.workloads)]
        yield any(spelling.means(typed, one.name, one.known_as) for one in in_memory) or (
            is_on_record(self._recorder.history, typed, uid)
        )

    async def _recent(self) -> list[Incident]:
        """Once what has just happened is reported, and the history has it."""
        await self._job_notices.until_judged()
        self._catch_up()
        await self._recorder.flush(_LONGEST_WAIT_SECONDS)
        return [incident for _, incident in self._reporter.recent]

    def _op_find_run(self, request: Json, viewer: int) -> Iterator[Json]:
        uid, words = _asked_about(request, viewer), list(map(str, request["words"]))
        recent = trio.from_thread.run(self._recent)
        try:
            found = lookup.find_run(self._recorder.history, recent, uid, words, request.get("time"))
        except sqlite3.Error as error:
            raise ShmguardError(f"the history cannot be read ({error})") from None
        yield found or {}

    def _op_evidence(self, request: Json, viewer: int) -> Iterator[Json]:
        uid, recent = _asked_about(request, viewer), trio.from_thread.run(self._recent)
        yield lookup.from_daemon(self._view, self._recorder.history, recent, uid, request)

    def _op_reap(self, request: Json, viewer: int) -> Iterator[Json]:
        if viewer != 0:
            raise ShmguardError("only root can have the daemon reap")
        order, only = Order(**request["order"]), _only(request)
        if order.own_files and self._view.backend != "fanotify":
            raise ShmguardError("--own-files needs a daemon with fanotify, to know who made a file")
        trio.from_thread.run_sync(self._catch_up)  # an epilog follows its job's last create at once
        reaping = partial(self._reaping.reap, order, only, request["by"], sysv=only is None)
        done = trio.from_thread.run(reaping)
        self._job_notices.of_own_files.extend(done.own)
        yield from done.lines()

    def _op_record(self, request: Json, viewer: int) -> Iterator[bool]:
        if viewer != 0:
            raise ShmguardError("only root can add to the audit trail")
        fields, mount_id = request["fields"], request["mount"]
        fields |= {"kind": Kind(fields["kind"]), "severity": Severity(fields["severity"])}
        mount = self._view.found.mounts.get(tuple(mount_id)) if mount_id else None
        yield self._reporter.record(Incident(**fields, mount=mount))

    def _op_events(self, request: Json, viewer: int) -> Iterator[Any]:
        """With `names`, each incident is followed by pages of names, and then an empty page."""
        uid, limit = request.get("uid"), min(int(request.get("limit", MOST_EVENTS)), MOST_EVENTS)
        if viewer != 0:
            if uid not in (None, viewer):
                raise ShmguardError("only root can see another user's incidents")
            uid, limit = viewer, min(limit, MOST_EVENTS_FOR_A_USER)
        since, kinds = float(request.get("since", 0)), request.get("kinds", ())
        selection = Selection(since, kinds, uid, request.get("workload"), limit)
        read, under_way = partial(self._read, viewer), self._reporter.changes_under_way
        listing = Listing(selection, read, bool(request.get("once")), under_way)
        for shown in self._follow(listing, viewer) if request.get("follow") else listing.past():
            yield shown
            if shown and request.get("names"):
                yield from self._recorder.names(shown)
                yield []

    def _read(self, viewer: int, selection: Selection) -> list[Json]:
        # The latest may not be on disk yet, and with a full disk they never will be.
        found = [incident.to_record() for _, incident in list(self._reporter.recent)]
        with contextlib.suppress(sqlite3.Error):
            found[:0] = selection.stored_in(self._recorder.history)
        return _visible(found, selection, viewer)

    def _follow(self, listing: Listing, viewer: int) -> Iterator[Json | None]:
        last = max((number for number, _ in list(self._reporter.recent)), default=0)
        batch, told = listing.past(), set[str]()
        while True:
            # A change that is under way is shown when it ends, unless starts were asked for.
            held = [one for one in batch if one.get("under_way") and not listing.selection.kinds]
            yield from (one for one in batch if one not in held and one["id"] not in told)
            told = {one["id"] for one in batch if one not in held}
            yield None
            new = {number: one for number, one in list(self._reporter.recent) if number > last}
            last = max(new, default=last)
            records = (one.to_record() for one in new.values())
            batch = listing.of(held + _visible(records, listing.selection, viewer))

    def _op_trace(self, request: Json, viewer: int) -> Iterator[Json | None]:
        activity, pid, uid = self._ledger.activity, request.get("pid"), request.get("uid")
        last = activity.last_number
        yield {"op": "start", "backend": self._view.backend}
        while True:
            changes = activity.since(last)
            if changes and changes[0].number > last + 1:
                yield {"op": "lost", "count": changes[0].number - last - 1}
            for change in changes:
                last, actor = change.number, change.actor
                if (
                    report.may_see(viewer, change.uid)
                    and pid in (None, actor and actor.pid)
                    and uid in (None, change.uid, actor and actor.uid)
                ):
                    yield report.change_for(viewer, change.to_json())
            yield None
