"""Puts a notice where a Slurm job's owner will look: its error output, and its accounting."""

import contextlib
import os
import pwd
import select
import signal
import stat
from collections.abc import Sequence
from typing import NoReturn

from shmguard.errors import ShmguardError
from shmguard.linux import slurm
from shmguard.linux.programs import run

_WRITE_SECONDS = 5
_DONE = b"done"


def _become(uid: int, gid: int) -> None:
    os.setgroups([gid])
    with contextlib.suppress(KeyError):  # a user with no name has no other group
        os.initgroups(pwd.getpwuid(uid).pw_name, gid)
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)


def _append(paths: Sequence[str], content: bytes) -> None:
    path = next(filter(os.path.lexists, paths), paths[0])
    name = os.lstat(path)
    is_link = stat.S_ISLNK(name.st_mode)
    # In a shared directory, another user could lead it to a file such as ~/.profile.
    if is_link and name.st_uid != os.getuid():
        raise OSError(0, "it is another user's symbolic link")
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(0, "it is not a regular file")
    flags = os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY
    with open(os.open(path, flags if is_link else flags | os.O_NOFOLLOW), "wb") as file:
        file.write(content)


def _child(job: slurm.Job, paths: Sequence[str], content: bytes, result: int) -> NoReturn:
    try:
        # If it hangs for good, it must hold no pipe that the epilog or slurmd waits on.
        os.closerange(0, result)
        os.closerange(result + 1, os.sysconf("SC_OPEN_MAX"))
        _become(job.uid, job.gid)
        _append(paths, content)
        os.write(result, _DONE)
    except OSError as error:
        os.write(result, str(error.strerror).encode())
    finally:
        os._exit(0)


def append_as_owner(job: slurm.Job, paths: Sequence[str], words: str) -> None:
    """To the first of these files that exists. Only a child of the job's user touches the path."""
    if job.uid == 0:
        raise ShmguardError(f"{paths[0]} was left alone: no job's output is written as root")
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        _child(job, paths, words.encode(), writer)
    os.close(writer)
    with open(reader, "rb", buffering=0) as pipe:
        ready = select.select([pipe], [], [], _WRITE_SECONDS)[0]
        result = pipe.read(200) if ready else f"no answer in {_WRITE_SECONDS} s".encode()
    if not ready:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)  # and no wait, which a hung filesystem would never end
    if result != _DONE:
        raise ShmguardError(f"cannot write to {paths[0]}: {result.decode() or 'interrupted'}")


def tell_running_job(workload: str, line: str) -> None:
    """Slurm shows it in the terminal of srun or salloc, or in a batch job's error output."""
    run("scontrol", "notify", slurm.job_id(workload), line)


def set_admin_comment(job: slurm.Job, accounting_id: str, comment: str) -> None:
    """In slurmdbd, because the controller refuses any change to a job that has ended."""
    which = f"JobID={accounting_id}", f"Users={job.uid}"
    change = f"AdminComment={comment}"
    run("sacctmgr", "--immediate", "modify", "job", "where", *which, "set", change)
