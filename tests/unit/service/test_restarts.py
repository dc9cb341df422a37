"""A duty that has failed leaves nothing standing that its restart would not end."""

import errno
import os
from functools import partial

import pytest

from shmguard.model.families import OTHER
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import Entry, Process
from shmguard.policy import ipc_limits
from shmguard.policy.verdict import Unlink
from shmguard.service.ipc import follow_ipc
from shmguard.service.removals import Removals
from shmguard.service.unlinks import Unlinks


def run_out_of_descriptors(*_, **__):
    raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))


async def test_no_epilog_waits_for_the_verdicts_of_a_search_that_failed(rig, monkeypatch):
    unlinks = Unlinks(rig.node, removals := Removals(rig.node))
    rm, entry = Process(2**22, comm="rm", uid=0), Entry(None, 1500, 0, 0)
    gathered = [Unlink(rig.mount, "data", OTHER, rm, entry, 1, 0)]
    monkeypatch.setattr(rig.node.ledger, "take_unlinks", lambda: gathered)
    monkeypatch.setattr(rig.node.processes, "holders", run_out_of_descriptors)
    unlinks.take()
    assert removals.is_judging
    rig.time.start(rig.supervisor.keep, "probe", unlinks.probe)
    await rig.time.passes(1)
    assert (rig.view.parts_up, removals.is_judging) == ({"probe": False}, False)


@pytest.mark.parametrize("has_ended", [True, False])
async def test_a_shortage_that_ends_during_a_failure_is_resolved(rig, monkeypatch, has_ended):
    found = {"sets": Incident(Kind.IPC_LIMIT, Severity.WARNING, "It is near.", "Raise it.")}
    monkeypatch.setattr(rig.node.ipc, "is_idle", lambda: False)
    monkeypatch.setattr(rig.node.ipc, "look", lambda: None)
    monkeypatch.setattr(ipc_limits, "running_out", lambda *_, **__: dict(found))
    rig.time.start(rig.supervisor.keep, "ipc", partial(follow_ipc, rig.node, lambda: None))
    await rig.time.passes(2)
    with monkeypatch.context() as patch:
        patch.setattr(rig.node.ipc, "look", run_out_of_descriptors)
        await rig.time.passes(2)
        if has_ended:
            found.clear()
    await rig.time.passes(2)
    assert (rig.kinds, bool(rig.view.conditions.active())) == (["ipc_limit"], not has_ended)
