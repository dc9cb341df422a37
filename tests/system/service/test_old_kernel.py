"""Linux before 5.3. Debian no longer has one, so a system call filter refuses leases as it did."""

import os

from support.cache import SYSTEM_PYTHON
from support.daemon import Daemon
from support.host import BOB, job_file
from support.puppet import Puppet

OLD = "/run/old-shmguard"


def test_leases_are_a_blind_spot_and_a_reap_says_why_it_keeps_a_file(make_sandbox):
    def blind_spots(daemon):
        found = daemon.cli_json("status")["blind_spots"]
        daemon.stop()
        return [one for one in found if "lease" in one]

    box = make_sandbox(pid_namespace=True)
    launcher = f'#!/bin/sh\nexec {SYSTEM_PYTHON} {job_file("no_leases")} shmguard "$@"\n'
    box.write(OLD, launcher, mode=0o755)
    (blind_spot,) = blind_spots(Daemon(box, program=OLD))
    assert "Linux 5.3" in blind_spot
    assert blind_spots(Daemon(box)) == []

    Puppet(box, "leave('torch_4021_3735928559_0')", uid=BOB).kill()
    assert "--apply would keep every file" in box.run(OLD, "reap", "--min-age=0").stderr
    reap = "reap", "--min-age=0", "--apply"
    said = box.run(OLD, *reap, check=False).stdout
    assert "Linux 5.3" in said
    assert "in use" not in said
    assert os.listdir(box.shm) == ["torch_4021_3735928559_0"]
    box.run("shmguard", *reap)
    assert os.listdir(box.shm) == []
