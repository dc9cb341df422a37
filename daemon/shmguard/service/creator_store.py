"""Saves each segment's record, so that an epilog still works after a restart or an upgrade."""

import logging
import threading
from pathlib import Path

from shmguard import clock
from shmguard.act import files
from shmguard.service.loop import Parts, Worker
from shmguard.watch import creators
from shmguard.watch.ledger import Ledger
from shmguard.watch.sysv import IpcWatch

_SAVE_SECONDS = 2.0  # what a kill -9 can lose
_CPU_SHARE = 0.002

log = logging.getLogger(__name__)


class CreatorStore:
    def __init__(self, parts: Parts, ledger: Ledger, ipc: IpcWatch, directory: Path) -> None:
        self._ledger, self._ipc, self._path = ledger, ipc, directory / creators.FILE_NAME
        stored = creators.load(self._path)
        ledger.remembered, ipc.creators = stored.files, stored.sysv
        ledger.remembered_lives = stored.lives
        self._saved: object = 0, 0.0, set(stored.sysv)
        self._failing = False
        self._lock = threading.Lock()
        # Its own CPU time only, or one census beside a save would put the next off for long.
        self.worker = Worker(
            parts, "creators", self.save, lambda cost: cost / _CPU_SHARE, cpu_time=clock.thread_cpu
        )

    def save(self, *, anyway: bool = False) -> float:
        """A mapping or a maker's end causes no save. To lose one only makes a reap take less."""
        ledger = self._ledger
        if (ledger.remembered or ledger.remembered_lives) and ledger.directories.has_work:
            return _SAVE_SECONDS  # the first scan has yet to hand them all to their names
        ledger.remembered, ledger.remembered_lives = {}, {}
        with self._lock:
            # A new name's inode may be read only a moment after its event.
            state = ledger.activity.last_number, ledger.last_shared, set(self._ipc.creators)
            if anyway or state != self._saved:
                settled = not ledger.has_work
                self._write(creators.dump(list(ledger.indexes.values()), self._ipc.creators))
                self._saved = state if settled and not self._failing else None
        return _SAVE_SECONDS

    def _write(self, content: str) -> None:
        try:
            files.write(self._path, content, 0o600)
            self._failing = False
        except OSError as error:
            if not self._failing:
                log.warning("A restart would forget who made each segment: %s", error)
            self._failing = True
