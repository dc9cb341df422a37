"""Runs each remedy's rule, and makes its changes or records that it would have."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from math import inf

import trio

from shmguard import clock
from shmguard.act.audit import Intent, Trail
from shmguard.model.kinds import Remedy
from shmguard.model.records import HOST, Workload
from shmguard.policy import remedies
from shmguard.service.duties import Alarm, News, in_thread, paced, until_tick
from shmguard.service.node import Node


@dataclass(frozen=True)
class Change:
    intent: Intent
    make: Callable[[Trail], object]
    # The fault that calls for it. A precaution has none, and is not recorded while it is withheld.
    fault: Hashable = None
    workload: Workload | None = None  # that `exclude` is tried on
    user: int | None = None  # whose allowance it takes


class Rule:
    remedy: Remedy

    def __init__(self, node: Node, *woken_by: News) -> None:
        self.node, self.view = node, node.view
        self.alarm = Alarm(node.reloaded, *woken_by)
        self.next_look = inf  # on the monotonic clock, unless the alarm rings first

    @property
    def is_on(self) -> bool:
        return bool(getattr(self.view.config, self.remedy))

    def look(self) -> Iterator[Change]:
        """In a thread. Each change that is due now, also if it was passed over before."""
        raise NotImplementedError

    @staticmethod
    def on_loop(call: Callable[..., object], *arguments: object) -> None:
        trio.from_thread.run_sync(call, *arguments)

    def look_again(self, seconds: float | None = None) -> None:
        """At the next tick, if not told when."""
        wait = until_tick() if seconds is None else seconds
        self.next_look = min(self.next_look, clock.now() + wait)


async def run(rule: Rule) -> None:
    allowance, told = remedies.Allowance(), set[Hashable]()
    budget = clock.Budget(rate=0.1, burst=1.0, longest_wait=2.0)  # of CPU: users make the work
    while True:
        async with paced(budget):
            rule.next_look = inf
            withheld = await in_thread(_apply, rule, allowance)
            for intent in (withheld[fault].intent for fault in withheld if fault not in told):
                would = remedies.would(
                    rule.remedy, intent.what, intent.mount, intent.uid, intent.size
                )
                rule.node.reporter.report(would)
            told = set(withheld)
        await rule.alarm.wait(rule.next_look - clock.now())


def _apply(rule: Rule, allowance: remedies.Allowance) -> dict[Hashable, Change]:
    """Returns what it would have done, by fault."""
    node, withheld = rule.node, dict[Hashable, Change]()
    may_act = rule.is_on and node.lock.may_remedy()
    if rule.is_on and not may_act:
        rule.look_again()
    for change in rule.look():
        config, mount = node.view.config, change.intent.mount
        on_host = mount is not None and mount.scope == HOST
        if remedies.is_name_awaited(change.workload, config):
            rule.look_again()
        elif remedies.is_excluded(change.workload, config, on_host=on_host):
            continue
        elif not rule.is_on and change.fault is not None:
            withheld[change.fault] = change
        elif may_act and allowance.take(change.user):
            change.make(node.reporter.trail(f"remedies.{rule.remedy}", hurried=True))
        elif may_act:
            rule.look_again()
    return withheld
