"""Saves each segment's record, so that an epilog still works after a restart."""

import logging
from pathlib import Path

from shmguard import clock
from shmguard.act import files
from shmguard.service.duties import Alarm, metered, until_tick
from shmguard.service.node import Node
from shmguard.watch import creators

_SAVE_SECONDS = 2.0  # what a kill -9 can lose

log = logging.getLogger(__name__)


def restore(node: Node, directory: Path) -> None:
    stored = creators.load(directory / creators.FILE_NAME)
    node.ledger.remembered, node.ipc.creators = stored.files, stored.sysv
    node.ledger.remembered_lives = stored.lives


async def keep(node: Node, directory: Path, stop: Alarm) -> None:
    """A mapping or a maker's end causes no save. To lose one only makes a reap take less."""
    ledger, budget, is_last, is_failing = node.ledger, clock.Budget(rate=0.002), False, False
    saved: object = 0, 0.0, set(node.ipc.creators)
    while not is_last:
        is_last = await stop.wait(budget.seconds_until() + until_tick(_SAVE_SECONDS))
        if (ledger.remembered or ledger.remembered_lives) and ledger.directories.has_work:
            continue  # the first scan has yet to hand them all to their names
        ledger.remembered, ledger.remembered_lives = {}, {}
        state = ledger.activity.last_number, ledger.last_shared, set(node.ipc.creators)
        if is_last or state != saved:
            # A new name's inode may be read only a moment after its event.
            is_settled = not ledger.has_work
            error = await metered(budget, _write, node, directory)
            if error and not is_failing:
                log.warning("A restart would forget who made each segment: %s", error)
            saved, is_failing = state if is_settled and not error else None, bool(error)


def _write(node: Node, directory: Path) -> str | None:
    """Returns why it failed."""
    content = creators.dump(list(node.ledger.indexes.values()), node.ipc.creators)
    try:
        files.write(directory / creators.FILE_NAME, content, 0o600)
    except OSError as error:
        return str(error)
    return None
