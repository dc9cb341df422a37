"""The lists of the sweeps that are owed: what each user had left at their logout.

Each is UID.json. A list that is malformed, or of another version, removes nothing. Version 1 has:

logout  Unix time, at or just before the moment when logind let the user go
files   by path below /dev/shm: inode, uid, mode, and atime, mtime and ctime in nanoseconds.
        A byte that is not UTF-8 is a lone surrogate, U+DC80 to U+DCFF
ipc     for each object: shm, sem or msg, its id, its key, and the times of /proc/sysvipc; or
        mqueue, its inode, its name, and its atime, mtime and ctime in seconds
wanted  optional: after new work of the user, the names that stay
tries   optional: how often an open has interrupted the sweep
"""

import contextlib
import json
import logging
import stat
from collections.abc import Collection

from shmguard import clock
from shmguard.act import files
from shmguard.linux import ipc, tree
from shmguard.model.deletion import Sweep
from shmguard.model.records import IpcObject, Mount, Stamp
from shmguard.paths import RUN_DIR
from shmguard.policy.sweep import is_left_file, is_left_ipc

# Under /run, so a list outlives the daemon but not a reboot.
SWEEPS_DIR = RUN_DIR / "sweeps"
FORMAT_VERSION = 1
MAX_FILES = 300_000  # the list is held in memory, and so is /run
LIST_SECONDS = 20.0  # other users' logouts wait meanwhile

log = logging.getLogger(__name__)


def list_for(uid: int, logout: float, mount: Mount | None) -> Sweep:
    listed: dict[str, Stamp] = {}
    if mount:
        with tree.reach(mount) as top:
            walk, name = tree.Walk(top, deadline=clock.now() + LIST_SECONDS), ""
            for name, status, _ in walk:
                stamp = tree.stamp_of(status)
                if is_left_file(stamp, uid, logout) and len(listed) < MAX_FILES:
                    listed[name] = stamp
        if walk.cut_short:
            walk.unread.add(name.partition("/")[0])  # the tree that it had got to
            log.warning(
                "%s has too many names to list in %d s. Some files of uid %d will not be swept.",
                *(mount, LIST_SECONDS, uid),
            )
        listed = {n: stamp for n, stamp in listed.items() if n.partition("/")[0] not in walk.unread}
    objects = [item for item in ipc.objects() if is_left_ipc(item, uid, logout)]
    return Sweep(uid, logout, listed, objects)


def save(sweep: Sweep) -> None:
    if not sweep:
        cancel(sweep.uid)
        return
    content = {
        "version": FORMAT_VERSION,
        "logout": sweep.logout,
        "files": sweep.files,
        "ipc": [(item.kind, item.id, item.key, item.times) for item in sweep.ipc],
        "wanted": None if sweep.wanted is None else sorted(sweep.wanted),
        "tries": sweep.tries,
    }
    files.write(SWEEPS_DIR / f"{sweep.uid}.json", json.dumps(content), 0o600)
    SWEEPS_DIR.chmod(0o755)  # whatever the umask: any user's `guard status` counts them


def update(sweep: Sweep) -> None:
    """Saves it, unless it has been cancelled meanwhile."""
    with files.changing_logind():  # which `guard off` holds as it cancels the lists
        if sweep.uid in owed():
            save(sweep)


def _stamp(values: list[int]) -> Stamp:
    stamp = Stamp(*map(int, values))
    return stamp._replace(atime_ns=0) if stat.S_ISDIR(stamp.mode) else stamp  # as tree.stamp_of


def load(uid: int) -> Sweep | None:
    """None for a list that cannot be trusted: then nothing is removed."""
    try:
        content = json.loads((SWEEPS_DIR / f"{uid}.json").read_bytes())
        if content["version"] != FORMAT_VERSION:
            return None
        listed = {name: _stamp(values) for name, values in content["files"].items()}
        objects = [
            IpcObject(kind, number, key, uid, 0, 0, tuple(times))
            for kind, number, key, times in content["ipc"]
        ]
        wanted = None if content.get("wanted") is None else frozenset(content["wanted"])
        tries = int(content.get("tries", 0))
        return Sweep(uid, float(content["logout"]), listed, objects, wanted, tries)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def owed() -> list[int]:
    return [int(path.stem) for path in SWEEPS_DIR.glob("*.json") if path.stem.isdigit()]


def cancel(uid: int) -> None:
    (SWEEPS_DIR / f"{uid}.json").unlink(missing_ok=True)


def cancel_all() -> None:
    for uid in owed():
        cancel(uid)


def note_put_back(mount: Mount, names: Collection[str]) -> None:
    """Our own renames moved these files' change times, which must not pass for use."""
    for listed in filter(None, map(load, owed())):
        with contextlib.suppress(OSError), tree.reach(mount) as top:
            moved = listed.files.keys() & names
            for name, status, _ in tree.Walk(top, only=moved):
                if name in moved:
                    listed.files[name] = listed.files[name]._replace(ctime_ns=status.st_ctime_ns)
        save(listed)
