"""Finds who fills a mount that is running out. It has its own thread, so it waits for no census."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from shmguard import clock
from shmguard.model.records import NAMES_SHOWN, Mount, MountId, Segment
from shmguard.policy.space import unknown_bytes
from shmguard.service.census_loop import WALK_SECONDS, CensusLoop
from shmguard.service.loop import Loop, Worker
from shmguard.watch.holders import EVERYONE, Suspects
from shmguard.watch.inventory import Inventory
from shmguard.watch.ledger import Ledger
from shmguard.watch.view import View


class Count(NamedTuple):
    mount: MountId
    began: float  # on the monotonic clock
    segments: Sequence[Segment]
    has_holders: bool = True  # False for a walk alone, which sees no unlinked segment


Listener = Callable[[Count], None]


class SpaceUsers:
    def __init__(self, loop: Loop, view: View, ledger: Ledger, census_loop: CensusLoop) -> None:
        self._loop, self._view, self._ledger, self._census_loop = loop, view, ledger, census_loop
        self._wanted: deque[tuple[Mount, Listener]] = deque()
        self.worker = Worker(loop.parts, "space", self._step, rest=lambda cost: cost)

    def find(self, mount: Mount, listener: Listener) -> None:
        """The listener is called in the event loop, with ever better counts."""
        if (mount, listener) not in list(self._wanted):
            self._wanted.append((mount, listener))
            self.worker.wake()

    def _step(self) -> float:
        while self._wanted:
            mount, listener = self._wanted.popleft()
            with contextlib.suppress(OSError):  # the mount has ended, or the census will say why
                for count in self._counts(mount):
                    self._loop.post("space", partial(listener, count))
        return 3600

    def _counts(self, mount: Mount) -> Iterator[Count]:
        began, index = clock.now(), self._ledger.indexes.get(mount.id)
        # The walk needs no process, so this much is there in time however slow they are.
        inventory = Inventory(self._view.config.families, began + WALK_SECONDS)
        walked = inventory.count(mount, index.entries if index else {})
        walked.add_up(NAMES_SHOWN)
        yield Count(mount.id, began, walked.summary, has_holders=False)

        # Then those who have made names lately, the processes of their users, and all others.
        users = list(index.users.values()) if index else []
        creators, uids = {user.pid: at for at, user in users}, {user.uid for _, user in users}
        for suspects in (Suspects(creators), Suspects(creators, uids), EVERYONE):
            census = self._census_loop.count([mount.id], suspects)
            if (counted := census.mounts.get(mount.id)) is None:
                return
            yield Count(mount.id, census.started, counted.summary)
            if not unknown_bytes(counted.space, counted.summary):
                return
