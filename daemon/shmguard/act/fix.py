"""The repairs of `fix`. Planning changes nothing, and finds nothing to do the second time."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shmguard import text
from shmguard.act import files, guard
from shmguard.act.audit import Intent, Trail
from shmguard.errors import ShmguardError
from shmguard.linux import fstab, libc, tree
from shmguard.logind.bus import NO_ANSWER, ask_logind
from shmguard.logind.config import read_config
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import HOST, Logind, Mount, MountFacts
from shmguard.policy.mounts import RIGHT_MODE, is_right_mode, is_system_mount

PERMANENT = Path("/etc/systemd/logind.conf.d/zz-shmguard-permanent.conf")
PERMANENT_TEXT = (
    "# Written by `shmguard fix`. Jobs lose shared memory with yes.\n[Login]\nRemoveIPC=no\n"
)

_NO_CLEANING = (
    "From then on nothing cleans up after users, not the guard either. Set remedies.reclaim: true, "
    "or run `shmguard reap --apply` from an epilog."
)
_UNTIL_REBOOT = "This lasts until reboot."
_UNTIL_IT_ENDS = "This lasts until the container or job ends."


@dataclass(frozen=True)
class Repair:
    what: str
    note: str = ""
    apply: Callable[[], None] | None = None  # None: it cannot be made, and `note` says why
    mount: Mount | None = None
    fstab_line: str = ""  # that makes it last. `note` leads up to it


def _turn_off_for_good() -> None:
    with files.changing_logind():
        logind = ask_logind()
        pid = _check(logind)
        if guard.config_with(logind, None).remove_ipc is not False:
            files.write(PERMANENT, PERMANENT_TEXT)
        if pid:
            guard.reload(pid, expect=False)


def _check(logind: Logind) -> int | None:
    """logind's pid, if it will need a reload."""
    overlay = {str(guard.DROP_IN): None, str(PERMANENT): PERMANENT_TEXT}
    planned = read_config(version=logind.version, overlay=overlay)
    guard.check_wins(planned)
    needs_reload = logind.remove_ipc is not False
    return guard.check_reload(logind, planned) if needs_reload or planned.broken else None


def logind_repairs(logind: Logind, *, named: bool) -> Iterator[Repair]:
    if logind.absent == NO_ANSWER:
        yield Repair("Turn RemoveIPC off for good.", f"{NO_ANSWER}.")
    if logind.absent:
        return
    site = guard.config_with(logind, None)
    built_in_no = site.remove_ipc is None and not guard.is_in_place()
    if logind.remove_ipc is False and (site.remove_ipc is False or built_in_no or not named):
        return  # under the guard nothing is broken, so only a request makes it last
    what = f"Write RemoveIPC=no to {PERMANENT}, and check it against the running logind."
    if site.remove_ipc is False:
        what = f"Have logind apply RemoveIPC=no from {site.decided_by}."
    try:
        _check(logind)
    except ShmguardError as error:
        yield Repair(what, str(error))
        return
    if named:
        yield Repair(what, _NO_CLEANING, _turn_off_for_good)
    else:
        yield Repair(what, f"This is done only with --only removeipc. {_NO_CLEANING}")


def _set_mode(mount: Mount) -> None:
    with tree.reach(mount) as fd:
        tree.set_mode(fd, RIGHT_MODE)


def _resize(mount: Mount, option: str) -> None:
    with tree.reach(mount) as fd:
        libc.resize_tmpfs(fd, option)


def _how_to_keep(mount: Mount, size: int) -> tuple[str, str]:
    """A note, and the line that fstab lacks."""
    if mount.scope != HOST:
        evicts = " If it is an emptyDir, the kubelet evicts the pod once it passes sizeLimit."
        return _UNTIL_IT_ENDS + evicts * mount.scope.startswith("pod:"), ""
    sizes = fstab.sizes(mount.path)
    if set(sizes) == {size}:
        return f"{fstab.PATH} has that size, so it lasts over a reboot.", ""
    others = " and ".join(text.size(one) for one in sizes if one not in (None, size))
    warning = others and f" Warning: {fstab.PATH} has another size for it, {others}."
    where = f"in place of what {fstab.PATH} has for it" if sizes else f"in {fstab.PATH}"
    note = f"{_UNTIL_REBOOT}{warning} To keep the size, put this line {where}:"
    return note, fstab.line(mount.path, size)


def mount_repairs(facts: MountFacts, mode: bool, size: int | None) -> Iterator[Repair]:
    mount = facts.mount
    if mount is None or not mount.whole or facts.filesystem != "tmpfs":
        # Making some other directory writable for all is not a repair.
        why = "It is not a whole tmpfs mount. `shmguard check` says what to do."
        yield Repair(f"Repair {mount or facts.path}.", why)
        return
    if mode and is_system_mount(mount.path):
        yield Repair(f"Change the mode of {mount}.", "The system's own mounts must not be 1777.")
    elif mode and not is_right_mode(mount, facts.mode):
        what = f"Change the mode of {mount} from {facts.mode:04o} to 1777."
        keep = f"{_UNTIL_REBOOT} To keep it, put mode=1777 in the mount's line in {fstab.PATH}."
        note = keep if mount.scope == HOST else _UNTIL_IT_ENDS
        yield Repair(what, note, partial(_set_mode, mount), mount)
    if size is None:
        return
    if size < (page := os.sysconf("SC_PAGE_SIZE")):
        why = f"That is less than one page. Give the size its unit, as in {size or 8}G."
        yield Repair(f"Resize {mount} to {text.size(size)}.", why)
        return
    with tree.reach(mount) as fd:
        space = tree.space(fd)
    size += -size % page
    what = f"Resize {mount} from {text.size(space.size)} to {text.size(size)}."
    if not space.size:
        why = "It has no limit (size=0), and the kernel can set one only when it is mounted."
        yield Repair(f"Resize {mount} to {text.size(size)}.", why)
    elif size <= space.used:
        yield Repair(what, f"It must be larger than the {text.size(space.used)} in use.")
    elif size != space.size:
        note, line = _how_to_keep(mount, size)
        yield Repair(what, note, partial(_resize, mount, f"size={size // 1024}k"), mount, line)


def make(repair: Repair, trail: Trail) -> None:
    assert repair.apply
    what = repair.what[0].lower() + repair.what[1:].removesuffix(".")
    with trail.change(Intent("fix", what, repair.mount)) as finish:
        repair.apply()
        message, advice = f"shmguard fix: {repair.what}", f"{repair.note} {repair.fstab_line}"
        finish(Incident(Kind.FIXED, Severity.INFO, message, advice.strip(), mount=repair.mount))
