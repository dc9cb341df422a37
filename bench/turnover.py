"""The daemon's memory on a node where processes, jobs and containers come and go."""

import time

from measure import mebibytes, show, sized
from support.daemon import Daemon
from support.host import ALICE, BOB
from support.puppet import private_shm, slurm
from support.sandbox import Sandbox

MINUTES = sized(30, 0.6)
ROUNDS_A_MINUTE, PROCESSES_A_MINUTE = 10, 5000
MOST_MIB, LEVEL_MIB = 60, 2

# Each process makes a segment. Half remove their own, and the job removes the rest as it ends.
JOB = """
import os, sys, time
count, seconds, left = int(sys.argv[1]), float(sys.argv[2]), []
began = time.monotonic()
for number in range(count):
    if not (pid := os.fork()):
        os.mknod(name := f"/dev/shm/torch_{os.getpid()}_70001_0")
        time.sleep(0.03)
        if number % 2:
            os.unlink(name)
        os._exit(0)
    left += [] if number % 2 else [f"/dev/shm/torch_{pid}_70001_0"]
    time.sleep(max(0, began + seconds * number / count - time.monotonic()))
for _ in range(count):
    os.wait()
for name in left:
    os.unlink(name)
"""


def _round(box: Sandbox, number: int) -> None:
    """A batch job on the host's mount, and a container with its own."""
    each = PROCESSES_A_MINUTE // ROUNDS_A_MINUTE // 2
    work = "python3", "-SEc", JOB, str(each), str(60 / ROUNDS_A_MINUTE - 0.5)
    jobs = {
        slurm(number): (work, BOB),
        f"system.slice/docker-{f'{number:04}' * 16}.scope": ((*private_shm(uid=ALICE), *work), 0),
    }
    started = [box.spawn(*line, uid=uid, cgroup=cgroup) for cgroup, (line, uid) in jobs.items()]
    for process, cgroup in zip(started, jobs, strict=True):
        assert process.wait() == 0, process.output
        process.close_stdin()
        box.kill_cgroup(cgroup)


def turnover(minutes: str = "") -> None:
    """5,000 processes, 10 jobs and 10 containers a minute, for 30 minutes (turnover=MINUTES)

    Each process makes a segment. The last third of the run shows whether memory has levelled off.
    """
    third, number = float(minutes or MINUTES) / 3, 0
    with Sandbox(size="8g") as box:
        daemon = Daemon(box, path=None)
        box.before_close.clear()
        pid, began = daemon.process.host_pid, time.monotonic()
        samples = [mebibytes(pid)]
        for _ in range(3):
            for _ in range(max(1, round(third * ROUNDS_A_MINUTE))):
                number += 1
                _round(box, number)
                daemon.exposition()
                time.sleep(max(0, began + 60 * number / ROUNDS_A_MINUTE - time.monotonic()))
            samples.append(mebibytes(pid))
        assert daemon.metric("shmguard_segments_created_total"), "no event was seen"
    show(
        f"memory at the start and every {third:.3g} minutes",
        f"{', '.join(f'{sample:.1f}' for sample in samples)} MiB",
        f"level, under {MOST_MIB} MiB",
        max(samples) < MOST_MIB and samples[-1] - samples[-2] <= LEVEL_MIB,
    )
