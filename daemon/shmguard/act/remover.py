"""Carries out a deletion, for a sweep or a reap: checks it, records it, and then deletes."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from shmguard import text
from shmguard.act.audit import Intent, Trail, failed
from shmguard.act.remove_files import CHANGED, IN_USE, FileRemover, reason
from shmguard.linux import ipc, tree
from shmguard.model.deletion import Deletion, Outcome
from shmguard.model.holders import Holders
from shmguard.model.incident import Incident
from shmguard.model.records import NAMES_KEPT, IpcObject


def _unused_ipc(listed: Sequence[IpcObject], holders: Holders, into: Outcome) -> list[IpcObject]:
    """`holders` must cover the device of the POSIX queues."""
    present, unused = {item.name: item for item in (ipc.objects() if listed else ())}, []
    blocked_on = cache(lambda: {name for pid in holders.table.by_pid for name in ipc.awaited(pid)})
    for item in listed:
        if (now := present.get(item.name)) is None:
            continue
        opened = item.kind == "mqueue" and holders.of((ipc.queue_device() or 0, item.id))
        user_lives = not ipc.last_users(now).isdisjoint(holders.table.by_pid)
        awaited = ipc.has_waiters(now) or (item.kind == "msg" and item.name in blocked_on())
        if (now.id, now.uid, now.key, now.times) != (item.id, item.uid, item.key, item.times):
            into.kept[item.name] = CHANGED
        elif now.attached or opened or user_lives or awaited:
            into.kept[item.name] = IN_USE
        else:
            unused.append(now)
    return unused


def _remove_ipc(listed: Sequence[IpcObject], holders: Holders, into: Outcome) -> None:
    for item in _unused_ipc(listed, holders, into):  # anew, as writing the record took time
        try:
            ipc.remove(item)
            into.removed[item.name] = item.size
        except OSError as error:
            into.kept[item.name] = reason(error)


def _open(plan: Deletion, outcome: Outcome, stack: contextlib.ExitStack) -> FileRemover | None:
    with contextlib.suppress(FileNotFoundError):  # the mount went, and all in it
        if plan.mount:
            files = FileRemover(stack.enter_context(tree.reach(plan.mount)), plan.files, outcome)
            return stack.enter_context(contextlib.closing(files))
    return None


def carry_out(
    plan: Deletion,
    holders: Holders,
    trail: Trail | None,
    describe: Callable[[Outcome], Incident],
    stopping: Callable[[], bool] = lambda: False,
) -> Outcome:
    """With no trail it is a dry run, and the outcome says what would be removed."""
    outcome = Outcome()
    with contextlib.ExitStack() as stack:
        if files := _open(plan, outcome, stack):
            # logind takes a user's files out of any directory. A library's directory is one thing.
            files.check(holders, around_others=plan.cause == "sweep", lease=trail is not None)
        objects = _unused_ipc(plan.ipc, holders, outcome)
        sizes = (files.sizes if files else {}) | {item.name: item.size for item in objects}
        if trail is None or not sizes:
            return Outcome(sizes, outcome.kept)
        intent = _intent(plan, sizes)
        with trail.change(intent) as finish:
            if files:
                files.remove(stopping)
            _remove_ipc(objects, holders, outcome)
            finish(describe(outcome) if outcome.removed else failed(intent, _why(sizes, outcome)))
    return outcome


def _why(tried: Iterable[str], outcome: Outcome) -> str:
    whys = [f"{name} stayed because {outcome.kept[name]}" for name in tried if name in outcome.kept]
    return whys[0] if whys else "someone else removed them in the last moment"


def _intent(plan: Deletion, sizes: dict[str, int]) -> Intent:
    size = sum(sizes.values())
    creators = {name: plan.creators.get(name) for name in list(sizes)[:NAMES_KEPT]}
    jobs = text.listing(one.workload for one in creators.values() if one and one.workload)
    what = f"remove {text.plural(len(sizes), 'object')} ({text.size(size)}) of uid {plan.uid}"
    what += f" from {plan.mount or 'SysV shared memory'}" + (f", left by {jobs}" if jobs else "")
    return Intent(plan.cause, what, plan.mount, plan.uid, dict.fromkeys(sizes) | creators, size)
