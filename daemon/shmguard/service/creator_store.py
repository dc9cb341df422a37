"""Saves each segment's record, so that an epilog still works after a restart."""

import logging
from pathlib import Path

import trio

from shmguard import clock
from shmguard.act import files
from shmguard.service.duties import Alarm, in_thread, until_tick
from shmguard.watch import creators
from shmguard.watch.ledger import Ledger
from shmguard.watch.sysv import IpcWatch

_SAVE_SECONDS = 2.0  # what a kill -9 can lose
_CPU_SHARE = 0.002

log = logging.getLogger(__name__)


class CreatorStore:
    def __init__(self, ledger: Ledger, ipc: IpcWatch, directory: Path) -> None:
        self._ledger, self._ipc, self._path = ledger, ipc, directory / creators.FILE_NAME
        stored = creators.load(self._path)
        ledger.remembered, ipc.creators = stored.files, stored.sysv
        ledger.remembered_lives = stored.lives
        self._is_failing, self._stop = False, Alarm()
        self.stopped = trio.Event()

    def stop(self) -> None:
        """After one more save."""
        self._stop.ring()

    async def keep(self) -> None:
        """A mapping or a maker's end causes no save. To lose one only makes a reap take less."""
        ledger, is_last = self._ledger, False
        saved: object = 0, 0.0, set(self._ipc.creators)
        rest = 0.0
        while not is_last:
            is_last, rest = await self._stop.wait(rest + until_tick(_SAVE_SECONDS)), 0.0
            if (ledger.remembered or ledger.remembered_lives) and ledger.directories.has_work:
                continue  # the first scan has yet to hand them all to their names
            ledger.remembered, ledger.remembered_lives = {}, {}
            state = ledger.activity.last_number, ledger.last_shared, set(self._ipc.creators)
            if is_last or state != saved:
                # A new name's inode may be read only a moment after its event.
                is_settled = not ledger.has_work
                rest = await in_thread(self._write) // _CPU_SHARE
                saved = state if is_settled and not self._is_failing else None
        self.stopped.set()

    def _write(self) -> float:
        """Returns its own CPU time, or one census beside a save would put the next off for long."""
        began = clock.thread_cpu()
        content = creators.dump(list(self._ledger.indexes.values()), self._ipc.creators)
        try:
            files.write(self._path, content, 0o600)
            self._is_failing = False
        except OSError as error:
            if not self._is_failing:
                log.warning("A restart would forget who made each segment: %s", error)
            self._is_failing = True
        return clock.thread_cpu() - began
