"""Jobs that give an orphan's name to a new file just as it is being deleted."""

import contextlib
import fcntl
import os
import random
import resource
import signal
import struct
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from unittest import mock

from measure import show, sized
from shmguard.act import aside, remover
from shmguard.act.audit import Trail
from shmguard.linux import libc, tree
from shmguard.model.deletion import Deletion
from shmguard.model.holders import Holders, ProcessTable
from shmguard.model.records import HOST, Mount
from shmguard.policy.sweep import swept
from shmguard.watch.opens import IN_OPEN
from support.sandbox import Sandbox

RACES = int(os.environ.get("SHMGUARD_RACES") or sized(1_000_000, 2000))
FILES_A_ROUND = 2000


def _take_name(top: int, name: str, way: int) -> int:
    """Returns the job's descriptor of the file that now has the name."""
    create = partial(os.open, flags=os.O_CREAT | os.O_RDWR, dir_fd=top)
    if way == 0:
        fd = create("new")
        os.rename("new", name, src_dir_fd=top, dst_dir_fd=top)
        return fd
    if way == 1:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=top)
    return create(name)


def _names(events: bytes) -> Iterator[str]:
    while events:
        end = 16 + struct.unpack_from("12xI", events)[0]
        yield events[16:end].rstrip(b"\0").decode()
        events = events[end:]


def _job(directory: Path, pipe: Connection) -> None:
    """Aims at each file as the deleter opens it, which comes just before the deletion."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * FILES_A_ROUND, 2 * FILES_A_ROUND))
    top, held = os.open(directory, os.O_PATH), {}
    events = libc.call("inotify_init1", os.O_NONBLOCK)
    libc.call("inotify_add_watch", events, os.fsencode(directory), IN_OPEN)
    pipe.send("ready")
    while not pipe.poll():
        with contextlib.suppress(BlockingIOError):
            data = os.read(events, 4096)
            for name in _names(data):
                if name.isdigit() and name not in held:
                    held[name] = _take_name(top, name, random.randrange(3))
    lost = sum(os.fstat(fd).st_nlink == 0 for fd in held.values())
    pipe.send(Counter(raced=len(held), lost=lost))


def _check_then_unlink(plan: Deletion, start_job: Callable[[], None]) -> None:
    """The peer: the most careful deletion by name. It takes a lease, and checks the inode last."""
    start_job()
    with tree.reach(plan.mount) as top:
        for name, stamp in plan.files.items():
            with contextlib.suppress(OSError), tree.closing(os.open(name, 0, dir_fd=top)) as fd:
                time.sleep(random.random() / 10_000)  # so that the job's aim is not always late
                fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)
                same = os.lstat(name, dir_fd=top).st_ino == stamp.inode
                if same and fcntl.fcntl(fd, fcntl.F_GETLEASE) == fcntl.F_WRLCK:
                    os.unlink(name, dir_fd=top)


def _shmguard(plan: Deletion, start_job: Callable[[], None]) -> None:
    # The record is written between the first check and the deletion.
    trail = Trail(lambda one: (one.kind == "change_started" and start_job()) or True, "the bench")
    remover.carry_out(plan, Holders(ProcessTable(()), {}, []), trail, partial(swept, plan, 0))


def _round(box: Sandbox, mount: Mount, delete: Callable[..., None]) -> Counter[str]:
    for name in os.listdir(box.shm):
        os.unlink(box.shm / name)
    for number in range(FILES_A_ROUND):
        os.mknod(box.shm / str(number))
    with tree.reach(mount) as top:
        listed = {name: tree.stamp_of(status) for name, status, _ in tree.Walk(top)}
    ours, theirs = Pipe()
    if not (pid := os.fork()):
        try:
            theirs.recv()
            _job(box.shm, theirs)
        finally:
            os._exit(0)

    def start_job() -> None:
        ours.send("start")
        ours.recv()

    with mock.patch.object(aside, "put_back", wraps=aside.put_back) as put_back:
        delete(Deletion("reap", 0, mount, listed), start_job)
    ours.send("stop")
    counts = ours.recv() + Counter(put_back=put_back.call_count)
    os.waitpid(pid, 0)
    return counts


def race() -> None:
    """A job renames over an orphan, makes it anew or opens it, while it is being deleted.

    The job is told of each file as the deleter opens it. No file that it then has open may be
    deleted, in 1,000,000 races. The peer takes a lease, checks the inode and unlinks.
    """
    with Sandbox() as box:
        root = str(box.path("/"))
        mount = Mount(tree.identify_at(root, "/dev/shm"), "/dev/shm", HOST, ((root, "/dev/shm"),))
        peer, ours = Counter[str](), Counter[str]()
        while peer["raced"] < RACES // 20:
            peer += _round(box, mount, _check_then_unlink)
        while ours["raced"] < RACES:
            ours += _round(box, mount, _shmguard)
    show("open files deleted by lease, check and unlink", f"{peer['lost']} of {peer['raced']:,}")
    figure = f"{ours['lost']} of {ours['raced']:,}"
    show("open files deleted by shmguard", figure, "0", not ours["lost"])
    show("files that it moved aside and put back", f"{ours['put_back']:,}")
