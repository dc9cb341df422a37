"""The daemon's reaps: those that a command asks for, and those of `remedies.reclaim`."""

import contextlib
import os
from collections.abc import Collection

import trio

from shmguard.act import aside, sweep
from shmguard.commands import reap
from shmguard.model.order import Order
from shmguard.model.records import MountId
from shmguard.policy.exposure import is_purgeable
from shmguard.service.census import Censuses
from shmguard.service.duties import in_thread
from shmguard.service.node import Node


class Reaping:
    def __init__(self, node: Node, censuses: Censuses) -> None:
        self._node, self._censuses = node, censuses
        self._whole_mounts = trio.Lock()  # one such reap at a time, for their memory's sake
        self.restored = trio.Event()

    async def restore(self) -> None:
        """The last run may have been killed in the middle of a deletion."""
        trail = self._node.reporter.trail("the daemon, as it started")
        for mount in self._censuses.mounts(None) if os.geteuid() == 0 else ():
            if (names := await in_thread(aside.restore, mount, trail)) and is_purgeable(mount):
                await in_thread(sweep.note_put_back, mount, names)
        self.restored.set()

    async def reap(
        self, order: Order, only: Collection[MountId] | None, requested_by: str, *, sysv: bool
    ) -> reap.Report:
        node, censuses = self._node, self._censuses
        await self.restored.wait()
        async with contextlib.nullcontext() if order.workload else self._whole_mounts:
            report = await in_thread(
                lambda: reap.in_daemon(
                    order,
                    node.reporter.trail(requested_by),
                    censuses.mounts(only),
                    node.view.config,
                    ledger=node.ledger,
                    ipc_watch=node.ipc,
                    opens=censuses.opens,
                    processes=node.processes,
                    sysv=node.is_whole and sysv,
                    stopping=lambda: node.is_stopping,
                )
            )
        if report.overstaying:
            censuses.stuck.note_ended(report.overstaying)  # the next census starts their clock
        if report.overstaying or report.removed:
            censuses.note_change()
        return report
