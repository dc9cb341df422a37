"""The daemon's reaps: those that a command asks for, and those of `remedies.reclaim`."""

import contextlib
import os
from collections.abc import Collection, Iterator

import trio

from shmguard import text
from shmguard.act import aside, sweep
from shmguard.commands.reap import STAGE_SECONDS, Report, run
from shmguard.model.census import Census
from shmguard.model.order import Order
from shmguard.model.records import MountId, Workload
from shmguard.policy.exposure import is_purgeable
from shmguard.policy.reap import lives_of
from shmguard.service.census import Censuses
from shmguard.service.duties import in_thread
from shmguard.service.node import Node
from shmguard.watch import job_names
from shmguard.watch.census import take_census


def _passed_over(job: job_names.JobNames, census: Census) -> Iterator[str]:
    count = 0
    for device, inodes in job.of_unknown_maker.items():
        is_held = census.holders.index().get(device, {}).__contains__
        count += len(inodes) - sum(map(is_held, inodes))
    if count:
        segments = text.plural(count, "unused segment")
        yield f"--workload passes over {segments} whose creator the daemon did not see."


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
    ) -> Report:
        await self.restored.wait()
        async with contextlib.nullcontext() if order.workload else self._whole_mounts:
            report, overstaying = await in_thread(self._reap, order, only, requested_by, sysv)
        if overstaying:
            self._censuses.stuck.note_ended(overstaying)  # the next census starts their clock
        if overstaying or report.removed:
            self._censuses.note_change()
        return report

    def _reap(
        self, order: Order, only: Collection[MountId] | None, requested_by: str, sysv: bool
    ) -> tuple[Report, set[Workload]]:
        """With the workloads that it has ended by force, and that still have processes."""
        node, config, mounts = self._node, self._node.view.config, self._censuses.mounts(only)
        ledger, trail = node.ledger, node.reporter.trail(requested_by)
        job = job_names.find(order, mounts, ledger, config.families) if order.workload else None
        census = take_census(
            job.mounts if job else mounts,
            config,
            seconds=STAGE_SECONDS,
            entries={key: index.entries for key, index in dict(ledger.indexes).items()},
            ipc_watch=node.ipc,
            opens=self._censuses.opens,
            reap_ipc=node.is_whole and sysv,
            processes=node.processes if job else None,
            only=job.names if job else None,
            all_data=order.own_files,
        )
        report = run(census, config, order, trail, lambda: node.is_stopping)
        if job and not order.now:
            report.head["notes"] += _passed_over(job, census)
        is_forced = order.apply and order.force
        lives = lives_of(census, order.workload) if order.workload and is_forced else ()
        return report, set(filter(census.holders.table.members, lives))
