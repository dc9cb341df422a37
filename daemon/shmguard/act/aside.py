"""Moves a name out of the way before its deletion, and back again.

Linux deletes by name, and a job can give that name to a new file at any moment. A rename shows
which file we really got, and can be undone. The new name holds the old one, so that a later run
can undo it if this one is killed.
"""

import contextlib
import os
import secrets
from dataclasses import replace

from shmguard import clock, text
from shmguard.act.audit import Intent, Trail
from shmguard.linux import libc, procfs, tree
from shmguard.model.deletion import ASIDE, original_name
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import Mount

LONGEST_NAME_BYTES = 255 - len(".shmguard-1234567-12345678-")

_SEARCH_SECONDS = 20.0


def move(parent: int, base: str) -> str:
    """Returns the new name."""
    aside = f".shmguard-{os.getpid()}-{secrets.token_hex(4)}-{base}"
    libc.rename_without_replacing(parent, base, aside)
    return aside


def put_back(parent: int, aside: str) -> None:
    """Raises FileExistsError if the name has been taken meanwhile. Both files then stay."""
    libc.rename_without_replacing(parent, aside, ASIDE.sub("", aside, count=1))


def _is_abandoned(path: str) -> bool:
    match = ASIDE.match(path.rpartition("/")[2])
    return match is not None and (int(match[1]) == os.getpid() or not procfs.mark(int(match[1])))


def restore(mount: Mount, trail: Trail) -> list[str]:
    """Undoes what a killed run left aside. Call it before this process deletes anything."""
    restored: list[str] = []
    with contextlib.suppress(OSError), tree.reach(mount) as top:
        walk = tree.Walk(top, deadline=clock.now() + _SEARCH_SECONDS)
        if not (found := [path for path, _, _ in walk if _is_abandoned(path)]):
            return []
        what = f"that an interrupted deletion had renamed in {mount}"
        intent = Intent("fix", f"put back {text.plural(len(found), 'name')} {what}", mount)
        with trail.change(intent) as finish:
            for path in reversed(found):  # a directory after its contents
                directory, _, base = path.rpartition("/")
                with (
                    contextlib.suppress(OSError),
                    tree.closing(tree.open_below(top, directory)) as fd,
                ):
                    put_back(fd, base)
                    restored.append(original_name(path))
            done = f"shmguard put back {len(restored)} of {len(found)} names {what}."
            advice = "Nothing to do. One whose name is taken stays as .shmguard-PID-ID-NAME."
            fixed = Incident(Kind.FIXED, Severity.INFO, done, advice, mount=mount)
            finish(replace(fixed, count=len(restored), segments=dict.fromkeys(restored)))
    return restored
