"""After a purge that the guard has prevented, sees which jobs go on to need what it kept.

To hold a segment shows no need: an Open MPI job, for one, finishes without its segments' names.
"""

import os
from contextlib import ExitStack, closing, suppress
from itertools import groupby, islice

import trio

from shmguard import clock
from shmguard.linux.fanotify import Fanotify
from shmguard.model.outcome import GUARD
from shmguard.model.records import NAMES_KEPT, Entry
from shmguard.policy.exposure import is_in_login, is_purgeable
from shmguard.policy.space import TENSORS
from shmguard.service.account import Account
from shmguard.service.duties import Alarm, until_tick
from shmguard.service.node import Node
from shmguard.watch.directories import opened
from shmguard.watch.names import Directory

_GATHER_SECONDS = 0.05

_Name = tuple[Directory, str, Entry]


def _names_of(node: Node, uid: int) -> list[_Name]:
    tops = (one.top for one in node.ledger.indexes.values() if is_purgeable(one.mount))
    every = ((d, *item) for top in tops for d in top.tree() for item in d.entries.items())
    # A directory's mark covers the files in it.
    own = (n for n in every if n[2].uid == uid and (n[2].is_directory or not n[0].parent))
    return list(islice(own, NAMES_KEPT))


def _mark(opens: Fanotify, names: list[_Name]) -> None:
    for directory, group in groupby(names, lambda name: name[0]):
        with suppress(OSError), opened(directory) as fd:
            for _, base, entry in group:
                with suppress(FileNotFoundError):
                    opens.watch_opens(fd, base, inside=entry.is_directory)


async def follow_spared(node: Node, account: Account, uids: trio.MemoryReceiveChannel[int]) -> None:
    """Of each user, only the last logout counts."""
    scopes: dict[int, trio.CancelScope] = {}
    async with trio.open_nursery() as nursery:
        async for uid in uids:
            if uid in scopes:
                scopes[uid].cancel()
            scopes[uid] = trio.CancelScope()
            nursery.start_soon(_follow, node, account, uid, scopes[uid])


async def _follow(node: Node, account: Account, uid: int, scope: trio.CancelScope) -> None:
    """From now on, any use of one of the user's names would have failed."""
    since, names, opens = clock.wall(), _names_of(node, uid), None
    # PyTorch fails where it cannot remove a batch.
    batches = [name for name in names if name[2].family == TENSORS]
    objects = {one.name for one in node.ipc.objects if one.uid == uid and not one.attached}
    makers = {entry.creator for _, _, entry in names}
    jobs = {account.jobs.see(one) for one in makers if one and not is_in_login(one)}
    jobs.update(job for job in account.jobs if job.uid == uid)
    with scope, ExitStack() as stack:
        with suppress(OSError):  # with no fanotify, no open is seen
            if names:  # all of root's programs share 128 groups
                opens = stack.enter_context(closing(Fanotify(target_fid=False, names=False)))
                _mark(opens, names)
        while jobs:
            await Alarm().wait(until_tick(), fd=opens.fileno() if opens else None)
            pids = {pid for _, _, _, pid, _ in opens.read()} if opens else set()
            for one in node.ipc.objects if objects else ():
                if one.name in objects and max(one.times) >= since:
                    pids.update(one.pids)
            users = {
                entry.creator for d, base, entry in batches if d.entries.get(base) is not entry
            }
            users.update(map(node.processes.of, pids - {0, os.getpid()}))
            for job in map(account.jobs.see, filter(None, users)):
                if job and job in jobs:
                    job.save(GUARD, "logind")
                    account.alarm.ring()
            jobs = {job for job in jobs if job and not (job.rescue or job.ended)}
            await trio.sleep(_GATHER_SECONDS if pids else 0)
