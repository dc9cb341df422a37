"""Looks at the SysV objects and POSIX queues, and holds them against the kernel's limits."""

from collections.abc import Callable

import trio

from shmguard import clock
from shmguard.linux import ipc
from shmguard.model.incident import Problems
from shmguard.model.kinds import Kind
from shmguard.policy import ipc_limits
from shmguard.service.duties import Alarm, in_thread, stopwatch, until_tick
from shmguard.service.node import Node

_HURRIED_SECONDS = 0.2


async def follow_ipc(node: Node, on_change: Callable[[], None]) -> None:
    urgent, alarm = Alarm(node.hurry), Alarm(node.hurry, node.session_ended)
    was_hurried, known = False, None
    while True:
        began, watch = clock.now(), stopwatch()
        found = {} if (is_idle := node.ipc.is_idle()) else await in_thread(_look, node)
        node.ipc.endings = {
            key: node.ipc.endings.get(key) or node.processes.ending_of_maker(creator)
            for key, creator in node.ipc.creators.items()
        }
        if (figures := [(one.severity, one.figures) for one in found.values()]) != known:
            known = figures
            node.reporter.set_problems(Kind.IPC_LIMIT, found)
            on_change()  # a census tells what is left over
        node.ipc_judged_at = began
        if not is_idle:  # users choose how many objects there are
            await trio.sleep(min(cost := watch(), 1.0))
            await urgent.wait(9 * cost)

        # The closer the last look is to a purge, the less a job's own removal passes for it.
        is_hurried = node.view.countdown.is_near
        if is_hurried and not was_hurried:  # the logout may be long past
            node.ipc.search.expire()
        was_hurried = is_hurried
        await alarm.wait(_HURRIED_SECONDS if is_hurried else until_tick())


def _look(node: Node) -> Problems:
    view, watch = node.view, node.ipc
    watch.look()
    return ipc_limits.running_out(
        watch.objects,
        ipc.limits() if watch.objects else {},
        view.config,
        creators=watch.creators,
        reapable=view.census.reapable_ipc if view.census else (),
        active=view.conditions.active(),
    )
