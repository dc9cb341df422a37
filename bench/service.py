"""The unit on a test node, with real logind and journald: at rest, and in a storm."""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from measure import (
    chosen,
    context_switches,
    cpu_seconds,
    heading,
    mebibytes,
    show,
    sized,
    spread,
    threads,
    turn,
)
from support.churn import churn
from support.daemon import Daemon, Service
from support.host import ALICE, BOB
from support.node import Node
from support.sandbox import Sandbox
from support.snippets import holder, start, start_job

SETTLE_SECONDS = sized(40, 2)
IDLE_SECONDS = sized(60, 4)
PURGES = sized(5, 1)
SCRAPES = sized(500, 50)


@contextmanager
def unit(config: dict[str, object] | None) -> Iterator[tuple[Node, Service, int]]:
    with Node() as node:
        service = node.install_shmguard(config)
        node.before_close.clear()
        yield node, service, service.outer_pid


def _rest(what: str, pid: int) -> None:
    time.sleep(SETTLE_SECONDS)
    counts, before, began = [], cpu_seconds(pid), time.monotonic()
    with context_switches(pid) as switches:
        for _ in range(IDLE_SECONDS):
            time.sleep(1)
            counts.append(len(threads(pid)))
        seconds = time.monotonic() - began
        wakes, share = switches() / seconds, 100 * (cpu_seconds(pid) - before) / seconds
    memory = mebibytes(pid)
    heading(what)
    show("threads", spread(counts, 0), "at most 8", max(counts) <= 8)
    show("wake-ups a second", f"{wakes:.1f}", "at most 3", wakes <= 3)
    show("CPU", f"{share:.3f}% of a core", "at most 0.05%", share <= 0.05)
    show("memory", f"{memory:.1f} MiB", "at most 45 MiB", memory <= 45)


def _in_the_foreground(what: str, *, held: bool) -> None:
    with Sandbox(size="8g") as box:
        daemon = Daemon(box, path=None)
        box.before_close.clear()
        if held:
            start(box, holder("weights"), uid=ALICE)
        _rest(what, daemon.process.pid)


def idle(parts: str = "") -> None:
    """With nothing happening

    The daemon is measured for 60 s, from 40 s after its start, with a few dozen processes and no
    scrape: as the unit, guarding, and in the foreground with no D-Bus. A wake-up is a context
    switch of any thread.
    """
    for part in chosen(parts, ("foreground", "holder", "unit")):
        if part == "foreground":
            _in_the_foreground("in the foreground, with no logind", held=False)
        elif part == "holder":
            _in_the_foreground("in the foreground, while an idle Python holds a file", held=True)
        else:
            with unit(None) as (_, _, pid):
                _rest("as the unit, guarding", pid)
        turn()


def _seconds_to_report(node: Node, service: Service, number: int) -> float:
    name = f"nccl-Purge{number}"
    job = start_job(node, holder(name), uid=ALICE)
    node.log_out(node.log_in(ALICE), wait=False)
    while Path(node.shm / name).exists():
        time.sleep(0.002)
    purged_at = time.time()
    time.sleep(3)  # rather than take CPU from the daemon by asking
    entry = service.wait_for_incident("ipc_purge", lambda one: name in one["SHMGUARD_SEGMENTS"])
    job.stop()
    return int(entry["__REALTIME_TIMESTAMP"]) / 1e6 - purged_at


def _scrape_milliseconds(service: Service) -> float:
    time.sleep(0.02)
    began = time.perf_counter()
    service.exposition()
    return 1000 * (time.perf_counter() - began)


def storm() -> None:
    """While another user creates and unlinks flat out

    The unit runs on a test node with the guard off, while a C program makes names on one core. The
    real logind purges another user's job 5 times, each timed up to its journal entry. Of 500
    scrapes, the 99th percentile counts.
    """
    with unit({"guard": {"mode": "observe"}}) as (node, service, _):
        churning = node.start_job(*churn(node, 3600), uid=BOB)
        delays = [_seconds_to_report(node, service, number) for number in range(PURGES)]
        show("from a purge to its journal entry", f"{spread(delays)} s", "2 s", max(delays) <= 2)
        scrapes = [_scrape_milliseconds(service) for _ in range(SCRAPES)]
        slow = statistics.quantiles(scrapes, n=100)[98]
        figure = f"{spread(scrapes, 0)} ms, 99th percentile {slow:.0f} ms"
        show("a scrape", figure, "under 100 ms", slow < 100)
        assert churning.running, churning.output
