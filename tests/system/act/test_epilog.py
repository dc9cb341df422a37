"""An epilog looks only at its job's names, and still leaves all that is in use."""

import pytest

from support.daemon import Daemon
from support.host import ALICE, BOB
from support.puppet import Puppet, slurm
from support.reaping import names

NO_TIMER = {"census": {"interval": "1h"}}
LARGE = "spare = [os.dup(0) for _ in range(600)]"  # so a census need not read it again
FILE, FOLDER = "torch_1_70001", "joblib_memmapping_folder_1_a"
MAKE = f"leave('{FILE}'); leave('{FOLDER}/a'); os.chmod('/dev/shm/{FOLDER}', 0o755)"


@pytest.fixture
def box(make_sandbox):
    return make_sandbox(pid_namespace=True)


def epilog(daemon):
    return daemon.cli_json("reap", "--workload", "slurm:1", "--force", "--apply")


@pytest.mark.parametrize(
    ("uid", "use", "stays"),
    [
        (ALICE, f"fd = os.open('/dev/shm/{FILE}', os.O_PATH)", FILE),
        (BOB, f"os.chdir('/dev/shm/{FOLDER}')", FOLDER),
    ],
)
def test_what_no_lease_shows_to_be_in_use_stays(box, uid, use, stays):
    daemon = Daemon(box, config=NO_TIMER)
    user = Puppet(box, LARGE, uid=uid, cgroup=slurm(2))
    job = Puppet(box, f"leave('{FILE}')" if stays == FILE else MAKE, cgroup=slurm(1))
    daemon.cli("status", check=True)
    job.kill()
    user.do(use)
    epilog(daemon)
    assert names(box) == {stays}


def test_a_mapping_that_came_by_another_users_descriptor_stays(box):
    daemon = Daemon(box, config=NO_TIMER)
    listen = "import socket; s = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)"
    address = str(box.scratch / "handover")
    bind = f"s.bind('{address}'); os.chmod('{address}', 0o777)"
    user = Puppet(box, LARGE, listen, bind, uid=BOB, cgroup=slurm(2))
    job = Puppet(box, listen, f"fd = hold('{FILE}', 4096); leave('torch_1_70002')", cgroup=slurm(1))
    daemon.cli("status", check=True)
    job.do(f"s.connect('{address}'); socket.send_fds(s, [b'x'], [fd])")
    user.do("map_only(socket.recv_fds(s, 1, 1)[1][0])")
    job.kill()
    epilog(daemon)
    assert names(box) == {FILE}


def test_a_folder_stays_whole_if_another_job_has_added_to_it(box):
    daemon = Daemon(box, config=NO_TIMER)
    job = Puppet(box, MAKE, f"leave('job/{FOLDER}/a'); leave('job/result')", cgroup=slurm(1))
    Puppet(box, f"leave('{FOLDER}/b')", cgroup=slurm(2))
    daemon.cli("status", check=True)
    job.kill()
    epilog(daemon)
    left = {str(path.relative_to(box.shm)) for path in box.shm.rglob("*")}
    assert left == {FOLDER, f"{FOLDER}/a", f"{FOLDER}/b", "job", "job/result"}
