"""Trimming a history that is over its size."""

import random
import tempfile
import time
from contextlib import closing
from pathlib import Path

from measure import chosen, heading, show, sized, turn
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import Process, Workload
from shmguard.publish.history import History, Peak

MIB = 2**20
_DICE = random.Random(0)


def _incident(uid: int, count: int) -> Incident:
    maker = Process(5012, 1000.0, "python3", uid, Workload(f"slurm:{uid}"))
    names = dict.fromkeys((f"torch_5012_{_DICE.getrandbits(32)}" for _ in range(count)), maker)
    return Incident(Kind.REAPED, Severity.INFO, "m" * 200, "a" * 100, uid, segments=names)


def _users(history: History, number: int) -> None:
    history.add([_incident(2000 + n % 50, 3) for n in range(200)])


def _peaks(history: History, number: int) -> None:
    hour = (int(time.time()) // 3600 - number) * 3600
    jobs = (f"container:{_DICE.getrandbits(48):012x}" for _ in range(150))
    peaks = [Peak(hour, "/dev/shm", job, job, 1500, MIB, 64 * MIB, "job", "torch") for job in jobs]
    history.add([_incident(1500, 3)], peaks)


def _reap(history: History, number: int) -> None:
    history.add([_incident(1500, sized(50_000, 10_000))])


SHAPES = {
    "users": ("small incidents of 50 users", _users),
    "peaks": ("the peaks of 150 containers an hour", _peaks),
    "reap": ("a reap of many names", _reap),
}


def history(parts: str = "") -> None:
    """Trimming 13 MiB of history to 1 MiB. A write waits for one call of `trim`

    The history holds small incidents of 50 users, the hourly peaks of 150 containers, or reaps of
    50,000 names. The figures are the CPU in all, and the longest step.
    """
    for part in chosen(parts, tuple(SHAPES)):
        title, add = SHAPES[part]
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "history.db")
            with closing(History(path)) as stored:
                number = 0
                while path.stat().st_size < sized(13, 2) * MIB:
                    add(stored, number := number + 1)
                turn()
                heading(title)
                _trim(stored, path)


def _trim(stored: History, path: Path) -> None:
    size, cpu, steps, more = path.stat().st_size, time.process_time(), [], True
    while more:
        began = time.monotonic()
        more = stored.trim(365 * 86400, MIB)
        steps.append(time.monotonic() - began)
    cpu = time.process_time() - cpu
    show("size", f"{size / MIB:.1f} to {path.stat().st_size / MIB:.2f} MiB")
    show("CPU", f"{cpu:.2f} s", "2 s", cpu <= 2)
    show("longest wait of a write", f"{1000 * max(steps):.0f} ms", "250 ms", max(steps) <= 0.25)
