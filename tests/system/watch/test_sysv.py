"""The watch on SysV objects and POSIX queues."""

import pytest

from support.cache import SYSTEM_PYTHON
from support.host import HARNESS, SOURCES

PROGRAM = """
import subprocess, sys
from shmguard.linux import ipc
from shmguard.watch.sysv import IpcWatch
ipc.MQUEUE_DIR = "/run/mqueue"
watch = IpcWatch()
watch.look()
before = watch.is_idle()
subprocess.run(sys.argv[1], shell=True, check=True, stdout=subprocess.DEVNULL)
after = watch.is_idle()
watch.look()
print(before, after, *(item.kind for item in watch.objects))
"""
MAKERS = {
    "shm": "ipcmk -M 4096",
    "sem": "ipcmk -S 1",
    "msg": "ipcmk -Q",
    "mqueue": "touch /run/mqueue/queue",
}


@pytest.mark.parametrize("kind", MAKERS)
def test_it_is_idle_until_the_first_object_is_made(sandbox, kind):
    sandbox.sh("mkdir /run/mqueue; mount -t mqueue mqueue /run/mqueue")
    env = {"PYTHONPATH": f"{SOURCES}/daemon:{HARNESS}/venv"}
    said = sandbox.run(SYSTEM_PYTHON, "-c", PROGRAM, MAKERS[kind], env=env).stdout
    assert said.split() == ["True", "False", kind]
