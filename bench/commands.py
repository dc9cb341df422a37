"""How long the commands take, beside what any such command must pay."""

import statistics
import time

from measure import show, sized, spread
from support.daemon import Daemon
from support.host import ALICE
from support.sandbox import Sandbox

FILES = sized(100_000, 1000)
RUNS = sized(5, 1)


def _seconds(box: Sandbox, *command: object) -> list[float]:
    def once() -> float:
        began = time.perf_counter()
        box.run(*command)
        return time.perf_counter() - began

    return [once() for _ in range(RUNS)]


def _compare(what: str, ours: list[float], peer: str, theirs: list[float], most: float = 0) -> None:
    ratio = statistics.median(ours) / statistics.median(theirs)
    target = f"under {most} s" if most else ""
    show(what, f"{spread(ours)} s, {ratio:.1f} of {peer}", target, max(ours) < most)


def commands() -> None:
    """From a command's start to its end

    Each runs 5 times. `check` is set against `--version`. With 100,000 files and no daemon, `check`
    and `status` are set against `du`.
    """
    with Sandbox(size="8g") as box:
        daemon = Daemon(box)
        box.before_close.clear()
        start = _seconds(box, "shmguard", "--version")
        check = _seconds(box, "shmguard", "check", "--socket", daemon.socket)
        _compare("check", check, "--version", start, 1)
        daemon.stop()
        box.sh(f"cd /dev/shm; seq {FILES} | xargs touch", uid=ALICE)
        du = _seconds(box, "du", "-s", "/dev/shm")
        for name, most in (("check", 1), ("status", 0)):
            ours = _seconds(box, "shmguard", name, "--path=/dev/shm")
            _compare(f"{name}, {FILES:,} files, no daemon", ours, "du", du, most)
