"""A cgroup subtree and a scratch directory that go away with the test, however it ends.

The cleaning is done by a keeper: this file, run as a process in a session of its own. It acts when
its standard input closes, which the kernel sees to even if pytest gets SIGKILL.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CGROUP_FS = Path("/sys/fs/cgroup")
FREEZER = CGROUP_FS / "freezer"  # cgroup v1 only
JOIN = 'while [ "$1" != -- ]; do echo 0 > "$1/cgroup.procs"; shift; done; shift; exec "$@"'


def hierarchies():
    """Those that track processes. Controllers are left alone, so the caller's limits still bind."""
    if (CGROUP_FS / "cgroup.procs").exists():
        return [CGROUP_FS]
    return [CGROUP_FS / name for name in ("unified", "systemd") if (CGROUP_FS / name).exists()]


def members(cgroup):
    """The pids in a cgroup and below it."""
    pids = set()
    for directory, _, _ in os.walk(cgroup):
        with contextlib.suppress(OSError):  # the cgroup has just gone
            pids.update(map(int, Path(directory, "cgroup.procs").read_text().split()))
    return pids - {0}


def kill_members(cgroup):
    for pid in members(cgroup):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def remove_cgroup(cgroup):
    deadline = time.monotonic() + 60
    while cgroup.exists():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{cgroup} still holds {sorted(members(cgroup))}")
        kill_members(cgroup)
        for directory, _, _ in os.walk(cgroup, topdown=False):
            with contextlib.suppress(OSError):  # busy until its processes have died
                os.rmdir(directory)
        time.sleep(0.01)


class Enclosure:
    def __init__(self):
        self._hierarchies = hierarchies()
        # Under /tmp whatever TMPDIR says: all users must reach it, and socket paths must be short.
        self.scratch = Path(tempfile.mkdtemp(prefix="shmguardtest", dir="/tmp"))
        self.scratch.chmod(0o1777)
        self._keeper = subprocess.Popen(
            [sys.executable, "-IS", __file__, self.scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )

    def add_freezer(self):
        """Slurm tracks jobs there under cgroup v1. Call it before anything is started."""
        self._hierarchies += [FREEZER] * FREEZER.exists()

    def cgroups(self, name=""):
        return [hierarchy / self.scratch.name / name for hierarchy in self._hierarchies]

    def make_cgroups(self, name):
        for cgroup in self.cgroups(name):
            cgroup.mkdir(parents=True, exist_ok=True)
        return self.cgroups(name)

    def joining(self, name=""):
        """A prefix that runs a command in the named cgroup of this subtree."""
        return ["sh", "-ec", JOIN, "sh", *self.make_cgroups(name), "--"]

    def move(self, pid, name):
        for cgroup in self.make_cgroups(name):
            (cgroup / "cgroup.procs").write_text(str(pid))

    def close(self):
        self._keeper.stdin.close()
        if self._keeper.wait():
            raise RuntimeError(f"could not clean up {self.scratch.name}")


def keep(scratch):
    sys.stdin.read()
    for state in (FREEZER / scratch.name).rglob("freezer.state"):
        with contextlib.suppress(OSError):
            state.write_text("THAWED")  # a frozen process would not die
    for hierarchy in (*hierarchies(), FREEZER):
        remove_cgroup(hierarchy / scratch.name)
    shutil.rmtree(scratch)


if __name__ == "__main__":
    keep(Path(sys.argv[1]))
