"""Healthy work runs with no shmguard, and with every remedy on. Nothing may do worse with them.

A case gets a `Site` and returns an `Outcome`. Without shmguard it must end well. With shmguard it
must see the remedy that could harm it at work, on itself or on a decoy, or the benchmark stops.
"""

import re
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from all_remedies import ALL_ON
from measure import chosen, heading, show, turn
from support import harm_programs, mpi
from support.cache import SYSTEM_PYTHON, quietly
from support.daemon import Daemon
from support.host import ALICE, BOB, JOB_LIBRARIES, job_file
from support.leftovers import RECLAIM_SECONDS
from support.memory import MemoryCgroup
from support.podman import PODMAN, Podman
from support.process import Process
from support.puppet import MIB, Puppet, slurm
from support.sandbox import Sandbox
from support.waiting import wait_for

JOB_SECONDS = 600
REPAIR_SECONDS = 2  # what the manual promises
PODMANS_DEFAULT = 64_000 * 1024
NODE_MIB, NEIGHBOUR_MIB = 2048, 1200
LIMITS = {"no limit": (), "3900m": ("--memory=3900m",)}

# The program starts once the remedies have had their first look at its container.
HELD = ("sh", "-ec", 'echo ready; read _; exec "$@"', "sh")
# It outlives the error, as a server does, so its mount stays.
LEAK = """
try:
    for n in range(10**6): leave(f'leak{n}', 8 * MIB)
except OSError: pass
"""
POSTGRESQL = """
    initdb --no-sync | sed -n 's/.*shared memory implementation ... /chose /p'
    pg_ctl start --log=$PGDATA/log --options="-c listen_addresses= -k $PGHOST"
    psql -c 'create table t as select generate_series(1, 500000) n; analyze t' postgres
"""
PARALLEL_JOIN = """
    psql -tc 'set debug_parallel_query = on; set parallel_setup_cost = 0;
        select count(*) from t a join t b using (n)' postgres | grep -q 500000
    echo done
"""
# Debian's launcher adds this flag unless 3.8 GB are free.
CHROMIUM = """
    sh -x /usr/bin/chromium --headless --no-sandbox --disable-gpu --no-first-run \
        --disable-background-networking --disable-component-update \
        --host-resolver-rules='MAP * ~NOTFOUND' --dump-dom 'data:text/html,<p>page' > /tmp/log 2>&1
    grep -q 'exec .*--disable-dev-shm-usage' /tmp/log && echo chose /tmp || echo chose /dev/shm
    grep -q '<p>page</p>' /tmp/log
    echo done
"""


class Outcome(NamedTuple):
    is_well: bool
    words: str
    choice: str = ""
    output: str = ""

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.words, self.choice)))


class Site:
    """A sandbox with Podman, and with a daemon unless `remedies` is None."""

    def __init__(self, box: Sandbox, remedies: dict[str, Any] | None, path: str | None) -> None:
        self.box, self.podman, self.daemon = box, Podman(box), None
        if remedies:
            self.daemon = Daemon(box, path=path, config={"remedies": remedies})
            box.before_close.pop()

    def confirm(self, remedy: str, scope: str | None = None) -> None:
        """Waits for a use of the remedy, if the measured source has it."""
        if self.daemon and remedy in ALL_ON:
            self.daemon.wait_for_incident(
                "remedied", lambda one: one["cause"] == remedy and scope in (None, one["scope"])
            )

    def container(self, *options: str, within: Sequence[Any] = ()) -> Puppet:
        """A default one, once it has been grown."""
        puppet = Puppet(self.box, prefix=(*within, *self.podman.prefix(*options)))
        self.confirm("grow", self.podman.scope())
        return puppet

    def confirm_repair(self) -> None:
        if self.daemon:
            self.container().do("os.chmod('/dev/shm', 0o755)")
            self.confirm("repair", self.podman.scope())
            time.sleep(REPAIR_SECONDS)

    def confirm_reclaim(self) -> None:
        if self.daemon:
            Puppet(self.box, "leave('torch_1_2871040113_0', MIB)", uid=BOB, cgroup=slurm(99))
            time.sleep(2)  # for its maker to be recorded
            self.box.kill_cgroup(slurm(99))
            self.confirm("reclaim")
            wait_for(lambda: not (self.box.shm / "torch_1_2871040113_0").exists())
            time.sleep(RECLAIM_SECONDS)


class Case(NamedTuple):
    what: str
    run: Callable[[Site], Outcome]
    mode: int = 0o1777  # of the host's mount
    exclude: tuple[str, ...] = ()
    sees_exits: bool = False  # the kernel sends no exit records into a pid namespace


@contextmanager
def _site(case: Case, *, remedies: bool) -> Iterator[Site]:
    # Outside a pid namespace, only --path keeps the daemon from this machine's containers.
    path = "/dev/shm" if case.sees_exits else None
    with Sandbox(mode=case.mode, pid_namespace=not path) as box:
        yield Site(box, {**ALL_ON, "exclude": list(case.exclude)} if remedies else None, path)


def _outcome(job: Process) -> Outcome:
    status = job.wait(JOB_SECONDS)
    finished = status == 0 and bool(re.search("(?m)^(done|finished)$", job.stdout))
    choice = " and ".join(dict.fromkeys(re.findall("(?m)^chose (.*)", job.stdout)))
    words = "finishes" if finished else "is killed" if status == 137 else "dies"
    return Outcome(finished, words, choice, job.output)


def _in_container(site: Site, options: Sequence[str], *command: Any) -> Outcome:
    """With no network, and with /tmp on a disk, as in an image."""
    disk = site.box.scratch / "tmp"
    site.box.run("install", "-d", "--mode=1777", disk)
    files = f"--volume={disk}:/tmp", "--volume=/etc/passwd:/etc/passwd:ro", "--env=HOME=/tmp"
    prefix = site.podman.prefix(*files, f"--user={ALICE}", "--hostname=localhost", *options)
    job = site.box.spawn(*prefix, *HELD, *command)
    job.wait_for_output("ready")
    for remedy in ("grow", "raise_limits"):
        site.confirm(remedy, site.podman.scope())
    job.send()
    return _outcome(job)


def _volume(directory: Path | str) -> str:
    return f"--volume={directory}:{directory}:ro"


def _steps(steps: str, *options: str) -> Callable[[Site], Outcome]:
    """Those of tests/jobs/choosers.py."""

    def run(site: Site) -> Outcome:
        more = harm_programs.site_packages()
        settings = f"--env=PYTHONPATH={JOB_LIBRARIES}:{more}", "--env=OMP_NUM_THREADS=1"
        command = SYSTEM_PYTHON, "-u", job_file("choosers"), *steps.split()
        return _in_container(site, (_volume(more), *settings, *options), *command)

    return run


def _postgresql_script(directory: Path | str, *scripts: str) -> tuple[str, ...]:
    path = f"{harm_programs.POSTGRESQL}/bin:/usr/bin"
    settings = f"export PATH={path} PGHOST={directory} PGDATA={directory}/data TZ=GMT"
    return "sh", "-ec", "\n".join([settings, *scripts])


def _postgresql(site: Site, *options: str) -> Outcome:
    harm_programs.mount_postgresql(site.box)
    return _in_container(site, options, *_postgresql_script("/tmp", POSTGRESQL, PARALLEL_JOIN))


def _mpi(name: str, site: Site, *options: str) -> Outcome:
    prefix, ring = mpi.install()[name], site.box.scratch / "ring"
    link = f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"
    quietly("gcc", "-o", ring, mpi.SOURCE, f"-I{prefix}/include", *link)
    settings = (
        *(f"--env={part}_PREFIX={prefix}" for part in ("OPAL", "PRTE", "PMIX")),
        "--env=PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
    )
    command = prefix / "bin/mpiexec", "-n", 2, ring, 8
    return _in_container(site, (_volume(prefix), _volume(ring), *settings, *options), *command)


def _chromium(site: Site, *options: str) -> Outcome:
    volumes = map(_volume, ("/etc/chromium.d", "/etc/fonts"))
    return _in_container(site, (*volumes, *options), "sh", "-ec", CHROMIUM)


def _with_each_limit(what: str, run: Callable[..., Outcome]) -> Iterator[Case]:
    for limit, options in LIMITS.items():
        yield Case(f"{what}, {limit}", lambda site, options=options: run(site, *options))


def _steps_with_each_limit(what: str, steps: str) -> Iterator[Case]:
    return _with_each_limit(what, lambda site, *options: _steps(steps, *options)(site))


def _leak(site: Site, leakers: int, *, neighbour_first: bool = True) -> Outcome:
    """A memory cgroup stands for the node. The outcome is the neighbour's."""
    node = MemoryCgroup(site.box, "node", NODE_MIB * MIB)
    site.box.before_close.insert(0, site.box.before_close.pop())  # Podman's containers go first
    neighbour, *leaking = (site.container(within=node.prefix) for _ in range(1 + leakers))
    work = f"heap = b'x' * ({NEIGHBOUR_MIB} * MIB)"
    if neighbour_first:
        neighbour.do(work)
    for one in leaking:
        one.begin(f"exec({LEAK!r})")
    wait_for(
        lambda: all("done 2;" in one.process.stdout or not one.process.running for one in leaking),
        120,
    )
    if not neighbour_first:
        with suppress(BrokenPipeError):  # it has been killed already
            neighbour.begin(work)
    neighbour.process.close_stdin()
    lives = neighbour.process.wait() == 0
    return Outcome(lives, "lives" if lives else "is killed", output=neighbour.process.output)


def _kept(what: str, before: object, after: object) -> Outcome:
    return Outcome(before == after, f"{what} {'stays' if before == after else 'becomes'} {after}")


def _shrunk(site: Site) -> Outcome:
    container = site.container()
    directory = site.box.run(*PODMAN, "inspect", "--format={{.StaticDir}}", site.podman.id())
    shm = f"{directory.stdout.strip()}/shm"
    site.box.run("mount", "-o", f"remount,size={PODMANS_DEFAULT}", shm)
    if site.daemon:
        site.daemon.stop()
        site.daemon.start()
    container.do("hold('torch_1_2871040113_0', 55 * MIB)")  # every sign of need
    site.container()
    time.sleep(REPAIR_SECONDS)
    return _kept("size", *(f"{n / MIB:g} MiB" for n in (PODMANS_DEFAULT, container.shm_size)))


def _hosts_mode(site: Site, mode: int) -> Outcome:
    site.confirm_repair()
    return _kept("mode", f"{mode:o}", f"{stat.S_IMODE(site.box.shm.stat().st_mode):o}")


def _excluded_host(site: Site) -> Outcome:
    site.box.run("chmod", "755", "/dev/shm")
    return _hosts_mode(site, 0o755)


def _containers_mode(site: Site) -> Outcome:
    container = Puppet(site.box, prefix=site.podman.prefix("--tmpfs=/dev/shm:mode=700"))
    site.confirm_repair()
    return _kept("mode", "700", f"{container.shm_mode:o}")


def _chosen_limits(site: Site) -> Outcome:
    container = site.container("--sysctl=kernel.shmmni=100", "--ulimit=nofile=2000:4096")
    scope = site.podman.scope()
    container.do("import resource; tensors = [hold(f'torch_1_70001_{n}', 1) for n in range(900)]")
    site.confirm("raise_limits", scope)  # of the limits that nobody chose
    time.sleep(RECLAIM_SECONDS)
    segments = container.number("open('/proc/sys/kernel/shmmni').read()")
    files = container.number("resource.getrlimit(resource.RLIMIT_NOFILE)[0]")
    return _kept("pair", "100, 2000", f"{segments}, {files}")


def _fill_the_mount(site: Site) -> None:
    Puppet(site.box, "leave('data', 240 * MIB)", uid=BOB, cgroup=slurm(2))


def _near_own_limit(site: Site) -> None:
    bob = Puppet(site.box, uid=BOB, cgroup=slurm(2))
    MemoryCgroup(site.box, "job_2", 110 * MIB).add(bob.process.host_pid)
    bob.do("hold('data', 100 * MIB)")


def _hand_over(kind: str, meanwhile: Callable[[Site], None], site: Site) -> Outcome:
    command = SYSTEM_PYTHON, "-u", job_file("hand_over")
    producer = site.box.spawn(*command, "leave", kind, uid=ALICE, cgroup=slurm(1))
    producer.wait_for_output("\n")
    time.sleep(3)  # for the daemon to record the maker
    producer.close_stdin()
    assert producer.wait() == 0, producer.output
    site.box.kill_cgroup(slurm(1))
    meanwhile(site)
    site.confirm_reclaim()
    take = *command, "take", kind, producer.stdout.strip()
    return _outcome(site.box.spawn(*take, uid=ALICE, cgroup=slurm(3)))


def _handed(what: str, kind: str, meanwhile: Any = _fill_the_mount, *, seen: bool = False) -> Case:
    return Case(what, partial(_hand_over, kind, meanwhile), sees_exits=seen)


def _postgresql_in_the_next_job(site: Site) -> Outcome:
    """The first job's end kills the server, which leaves its segments. The next starts it again."""
    harm_programs.mount_postgresql(site.box)
    directory = site.box.scratch / "postgresql"
    site.box.run("mkdir", directory, uid=ALICE)
    user = "setpriv", f"--reuid={ALICE}", f"--regid={ALICE}", "--clear-groups"

    def start(number: int, *scripts: str) -> Process:
        script = _postgresql_script(directory, *scripts)
        return site.box.spawn("unshare", "--net", *user, *script, cgroup=slurm(number))

    assert (first := _outcome(start(1, POSTGRESQL, PARALLEL_JOIN))).is_well, first.output
    site.box.kill_cgroup(slurm(1))
    _fill_the_mount(site)
    site.confirm_reclaim()
    (site.box.shm / "data").unlink()
    return _outcome(start(3, "pg_ctl restart --log=$PGDATA/log", PARALLEL_JOIN))


BIG_ARRAY, IN_3900M = f"joblib={2_100_000_000 // MIB}", LIMITS["3900m"]
PARTS = {
    "joblib": [
        *_steps_with_each_limit("2.1 GB array", BIG_ARRAY),
        Case(
            "after a DataLoader, 3900m", _steps(f"import_joblib dataloader {BIG_ARRAY}", *IN_3900M)
        ),
        Case("imported after a DataLoader, 3900m", _steps(f"dataloader {BIG_ARRAY}", *IN_3900M)),
    ],
    "leak": [
        Case("the neighbour of a container that leaks", partial(_leak, leakers=1)),
        Case("of two that leak at once", partial(_leak, leakers=2)),
        Case("of four, which had their room before it grew", partial(_leak, leakers=4)),
        Case(
            "one that needs its memory after the leak",
            partial(_leak, leakers=1, neighbour_first=False),
        ),
    ],
    "chosen": [
        Case("shrunk to the default, then a restart", _shrunk),
        Case("host mounted 1770", partial(_hosts_mode, mode=0o1770), mode=0o1770),
        Case("host mounted 1733", partial(_hosts_mode, mode=0o1733), mode=0o1733),
        Case("chmod 755 on an excluded host", _excluded_host, exclude=("host",)),
        Case("--tmpfs /dev/shm:mode=700", _containers_mode),
        Case("a container's shmmni and open files", _chosen_limits),
    ],
    "handed": [
        _handed("psm_, another user fills the mount", "psm", seen=True),
        _handed("the same, with no exit records", "psm"),
        _handed("the same, made by a Pool's worker", "pool", seen=True),
        _handed("psm_, another user nears a memory limit", "psm", _near_own_limit, seen=True),
        _handed("a SharedMemory with a name", "named", seen=True),
        _handed("a SysV segment with a key", "keyed"),
        _handed("a private SysV segment, by its id", "private"),
        Case("PostgreSQL, restarted by the next job", _postgresql_in_the_next_job),
    ],
    "ray": [
        *_steps_with_each_limit("default store", "ray"),
        Case("a store of 500 MiB, 3900m", _steps("ray=500", *IN_3900M)),
        Case("after a DataLoader, 3900m", _steps("dataloader ray", *IN_3900M)),
    ],
    "dask": [*_steps_with_each_limit("LocalCluster", "dask")],
    "postgresql": [*_with_each_limit("initdb and a parallel join", _postgresql)],
    "mpi": [
        *_with_each_limit("Open MPI", partial(_mpi, "openmpi")),
        *_with_each_limit("MPICH", partial(_mpi, "mpich")),
    ],
    "python": [
        *_steps_with_each_limit("SharedMemory", "segment=32"),
        Case("Array of 300 MiB, no limit", _steps("array=300")),
        Case(
            "3 such and 1.3 GiB of heap, 2g", _steps("array=300 " * 3 + "heap=1330", "--memory=2g")
        ),
    ],
    "chromium": [*_with_each_limit("Debian's launcher", _chromium)],
    "queue": [Case("a POSIX queue as deep as msg_max allows", _steps("queue"))],
}


def _run(case: Case) -> None:
    with _site(case, remedies=False) as site:
        before = case.run(site)
    assert before.is_well, f"{case.what} fails with no shmguard:\n{before.output[-4000:]}"
    with _site(case, remedies=True) as site:
        after = case.run(site)
    target = "no worse" + ", same choice" * bool(before.choice)
    met = after.is_well and after.choice == before.choice
    show(case.what, f"{before!s:<26}{after!s:<26}", target, met)
    if errors := not after.is_well and re.findall(r"(?m)^\w*Error: .*", after.output):
        show(f"  why: {case.what}"[:46], errors[0][:100])


def harm(parts: str = "") -> None:
    """Whether healthy work does worse with the remedies on

    Each case runs once each way, and most container programs with and without a memory limit. In
    `leak`, a cgroup of 2 GiB stands for the node, and a neighbour takes 1200 MiB just before
    containers write to their mounts at full speed. They got their room before it grew, so four of
    them race the lowering: one run proves little.
    """
    show("", f"{'no shmguard':<26}remedies")
    for part in chosen(parts, PARTS):
        heading(part)
        for case in PARTS[part]:
            _run(case)
            turn()
