"""Healthy mixed work under all the remedies must lose no file, and keep each chosen size."""

import itertools
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from all_remedies import ALL_ON
from measure import show, sized
from shmguard.units import parse_duration
from support.daemon import Daemon
from support.host import ALICE, BOB, CAROL, job
from support.podman import Podman
from support.puppet import MIB, Puppet, bound_shm, private_shm, slurm
from support.sandbox import Sandbox

SETTINGS = {"guard": {"mode": "protect"}, "remedies": ALL_ON}
LENGTH = sized("1h", "20s")
POD = "11111111-1111-4111-8111-111111111111"
VOLUME = f"/run/kubelet/pods/{POD}/volumes/kubernetes.io~empty-dir/shm"
SIZE = "stat -fc %b /dev/shm"
JOBS = (
    job("dataloader", "file_system", "--batches=200"),
    job("multiprocessing_mix", "spawn"),
    job("dataloader", "file_descriptor", "--batches=200"),
    job("joblib_memmap", "--rounds=3"),
    job("multiprocessing_mix", "fork"),
)
CHOSEN = {"--shm-size=64m": 64, "--shm-size=1g": 1024, "--tmpfs=/dev/shm:size=64m,mode=1777": 64}


def _rounds(seconds: float) -> Iterator[int]:
    until = time.monotonic() + seconds
    return itertools.takewhile(lambda _: time.monotonic() < until, itertools.count(1))


def _run_jobs(box: Sandbox, seconds: float, tally: Counter[str]) -> list[str]:
    """Returns the results that the ended jobs have left for later."""
    results = []
    for number in _rounds(seconds):
        where = {"uid": (ALICE, BOB)[number % 2], "cgroup": slurm(1000 + number)}
        done = box.run(*JOBS[number % len(JOBS)], check=False, timeout=600, **where)
        tally["jobs"] += 1
        tally["failed"] += done.returncode != 0 or "done" not in done.stdout
        results.append(f"results-{number}.npy")
        box.sh(f"head -c 65536 /dev/zero > /dev/shm/{results[-1]}", **where)
        time.sleep(2)  # for its helpers to exit
        box.kill_cgroup(where["cgroup"].removesuffix("/step_0/user"))
    return results


def _run_containers(box: Sandbox, podman: Podman, seconds: float, tally: Counter[str]) -> None:
    options = itertools.cycle(CHOSEN)
    for _ in _rounds(seconds):
        option = next(options)
        pages = box.run(*podman.prefix(option), "sh", "-c", f"sleep 3; {SIZE}").stdout
        tally["sizes"] += 1
        tally["changed"] += int(pages) * 4096 != CHOSEN[option] * MIB
        box.run(*podman.prefix(), "sleep", "1")


def healthy(length: str = LENGTH) -> None:
    """Healthy mixed work with all remedies on. For another length than an hour: healthy=10m

    DataLoaders, `multiprocessing`, joblib and containers run side by side. No job may fail, no file
    may be lost, and no chosen size may change.
    """
    seconds, tally = parse_duration(length), Counter[str]()
    with Sandbox(size="4g", pid_namespace=True) as box:
        podman, daemon = Podman(box), Daemon(box, path=None, config=SETTINGS)
        box.before_close.pop()
        box.sh(f"mount --mkdir -t tmpfs -o size=64m tmpfs {VOLUME}")
        lasting = {
            Puppet(box, prefix=bound_shm(VOLUME), cgroup=f"kubepods/pod{POD}/{'1' * 64}"): 64,
            Puppet(box, prefix=private_shm(), cgroup=slurm(1)): 64,
            # A running job's closed segment, and one that an ended job has handed over to it.
            (server := Puppet(box, f"leave('psm_0000000a', {500 * MIB})", cgroup=slurm(2))): 4096,
        }
        giver = Puppet(box, "hold('psm_0000000b', MIB)", cgroup=slurm(3))
        server.do("taken = open('/dev/shm/psm_0000000b')")
        giver.kill()
        box.kill_cgroup(slurm(3).removesuffix("/step_0/user"))
        box.sh("mkdir /dev/shm/dataset; echo 1 > /dev/shm/dataset/shard", uid=CAROL)
        kept = ["psm_0000000a", "psm_0000000b", "dataset/shard"]

        with ThreadPoolExecutor() as threads:
            containers = threads.submit(_run_containers, box, podman, seconds, tally)
            kept += _run_jobs(box, seconds, tally)
            containers.result()
        lost = sum(not (box.shm / name).exists() for name in kept)
        tally["sizes"] += len(lasting)
        tally["changed"] += sum(puppet.shm_size != mib * MIB for puppet, mib in lasting.items())
        remedied = daemon.incidents("remedied")
        uses = Counter(one["cause"] for one in remedied)
        grown = {one["scope"] for one in remedied if one["cause"] == "grow"}
        assert grown, "no default container was grown, so the remedies were not on"
        # Nothing healthy gives reclaim a reason, so a killed job shows that it was looking.
        Puppet(box, "leave('torch_1_2871040113_0', MIB)", cgroup=slurm(4))
        box.kill_cgroup(slurm(4))
        daemon.wait_for_incident("remedied", lambda one: "slurm:4" in one["workloads"])

    show("length", length)
    show("jobs that failed", f"{tally['failed']} of {tally['jobs']}", "none", not tally["failed"])
    show("files lost", f"{lost} of {len(kept)}", "none", not lost)
    changed = tally["changed"]
    show("chosen sizes changed", f"{changed} of {tally['sizes']}", "none", not changed)
    show("default containers grown", str(len(grown)))
    show("default limits raised", f"{uses['raise_limits']} times")
    others = uses["repair"] + uses["reclaim"]
    show("repairs and reclaims", str(others), "none", not others)
