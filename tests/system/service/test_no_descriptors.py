"""Out of descriptors, the daemon waits, concludes nothing, and goes on when it has some again."""

import contextlib
import resource
import socket

import pytest

from support.daemon import Daemon
from support.host import BOB
from support.puppet import Puppet, private_shm, slurm
from support.snippets import request_line
from support.waiting import wait_for


@contextlib.contextmanager
def out_of_descriptors(pid):
    before = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (8, before[1]))  # poll needs that many
    yield
    resource.prlimit(pid, resource.RLIMIT_NOFILE, before)


def creators(daemon):
    return {one["name"]: one["workload"] for one in daemon.cli_json("ls")}


@pytest.mark.parametrize("path", ["/dev/shm", None])
def test_it_forgets_nothing_and_serves_those_who_waited(make_sandbox, path):
    box = make_sandbox(pid_namespace=True)
    daemon, known = Daemon(box, path=path), {"host": "slurm:1"}
    job = Puppet(box, "hold('host')", "sysv(0, 4096)", cgroup=slurm(1))
    if path is None:
        private = Puppet(box, prefix=private_shm(uid=BOB), cgroup=slurm(2))
        wait_for(lambda: daemon.metric("shmguard_mounts_watched") == 2)
        private.do("leave('private')")
        known["private"] = "slurm:2"
    wait_for(lambda: creators(daemon) == known)

    with socket.socket(socket.AF_UNIX) as query, socket.socket() as web:
        with out_of_descriptors(daemon.process.host_pid):
            query.connect(str(daemon.socket))
            query.sendall(request_line({"op": "guard"}))
            web.connect(("127.0.0.1", daemon.port))
            web.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            job.do("leave('directory/meanwhile')")
            for part in ("mounts", "ipc"):
                daemon.process.wait_for_output(f"The {part} part failed")
        assert b'"result"' in query.makefile("rb").read()
        assert b" 200 " in web.makefile("rb").read()

    wait_for(lambda: daemon.get("/healthz")[0] == 200)
    assert creators(daemon).items() >= known.items()
    assert "Too many open files" not in str(daemon.cli_json("status")["blind_spots"])
    job.do("hold('directory/after')")
    Puppet(box, "unlink('directory/after')", uid=0)
    daemon.wait_for_incident("foreign_unlink", lambda one: one["segments"] == ["directory/after"])
    assert [one["kind"] for one in daemon.incidents()] == ["foreign_unlink"]
