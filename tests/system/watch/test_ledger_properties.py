"""After any creates, links, renames and unlinks, the ledger equals the directory."""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, example, given, note, settings
from hypothesis import strategies as st

from shmguard.config import Config
from shmguard.linux import tree
from shmguard.linux.fanotify import Fanotify
from shmguard.linux.inotify import Inotify
from shmguard.model.records import HOST, Mount
from shmguard.watch import rechecks
from shmguard.watch.ledger import Ledger
from shmguard.watch.processes import Processes

pytestmark = pytest.mark.privileged

SOURCES = {
    "fanotify": Fanotify,
    "fanotify before 5.17": functools.partial(Fanotify, target_fid=False),
    "inotify": Inotify,
}
# fanotify merges the events of one process, so it matters which of two makes a call.
ACTOR = """
import json, os, sys
os.chdir(sys.argv[1])
os.create = lambda name: os.close(os.open(name, os.O_CREAT | os.O_EXCL))
for line in sys.stdin:
    call, *names = json.loads(line)
    try:
        getattr(os, call)(*names)
    except OSError:
        pass
    print(flush=True)
"""

# A number picks one of the names that exist, and a pair a name in one of the directories that do.
OLD = st.integers(0, 11)
NEW = st.tuples(st.integers(0, 3), st.sampled_from("abc"))
CALLS = st.one_of(
    st.tuples(st.sampled_from(["create", "mkdir"]), NEW),
    st.tuples(st.sampled_from(["unlink", "unlink", "rmdir"]), OLD),
    st.tuples(st.sampled_from(["link", "rename", "rename"]), OLD, NEW),
)
# The daemon may read its events, scan or look at names between any two calls.
STEPS = st.one_of(
    *[st.tuples(st.integers(0, 1), CALLS)] * 2, st.sampled_from(["read", "read and tidy"])
)


def by(actor, calls):
    return [(actor, tuple(call.split())) for call in calls.split(", ")]


def spelt_out(word, shm):
    names = sorted(path.relative_to(shm) for path in shm.rglob("*"))
    if isinstance(word, int):
        return str(names[word % len(names)]) if names else "nothing"
    if isinstance(word, tuple):
        places = [".", *(name for name in names if (shm / name).is_dir())]
        return f"{places[word[0] % len(places)]}/{word[1]}"
    return word


@pytest.fixture
def actors(sandbox):
    command = [sys.executable, "-ISc", ACTOR, sandbox.shm]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as other:
        yield one, other


def read(source, ledger):
    while events := source.read():
        ledger.apply(events)


def tidy(source, ledger):
    read(source, ledger)
    ledger.tidy()


@pytest.mark.parametrize("backend", SOURCES)
@settings(
    max_examples=int(os.environ.get("SHMGUARD_EXAMPLES", "100")),
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(steps=st.lists(STEPS, min_size=12, max_size=40))
@example(steps=by(0, "create a, link a b, unlink a, link b a"))
@example(steps=by(0, "create a, unlink a, create a"))
@example(steps=[*by(0, "create a, rename a b"), *by(1, "rename b a"), *by(0, "rename a b")])
@example(steps=[*by(0, "mkdir e"), "read and tidy", *by(0, "mkdir e/d, rename e d")])
@example(steps=by(0, "mkdir c, mkdir a, rename c a/a, mkdir c"))
@example(steps=by(0, "mkdir a, mkdir a/a, rename a/a b, rename a b, rename b a, mkdir b"))
@example(steps=[*by(0, "mkdir a"), "read", *by(0, "rename a b, rename b a, rename a c, create a")])
@example(steps=by(0, "create a, rename a c, unlink c, mkdir c, rename c a, create c"))
@example(
    steps=[
        *by(0, "mkdir b, rename b a, create a/b, rename a b"),
        "read and tidy",
        *by(0, "mkdir c, rename b c/b"),
    ]
)
def test_the_ledger_equals_the_directory(sandbox, actors, monkeypatch, backend, steps):
    monkeypatch.setattr(rechecks, "SETTLE_SECONDS", 0)
    for old in sandbox.shm.iterdir():
        shutil.rmtree(old) if old.is_dir() else old.unlink()
    route = str(sandbox.path("/")), "/dev/shm"
    mount = Mount(tree.identify_at(*route), "/dev/shm", HOST, (route,))
    with contextlib.closing(SOURCES[backend]()) as source:
        ledger = Ledger(source, Processes(), Config().families)
        ledger.add(mount)
        tidy(source, ledger)
        for step in steps:
            if isinstance(step, str):
                note(step)
                (read if step == "read" else tidy)(source, ledger)
            else:
                call = [spelt_out(word, sandbox.shm) for word in step[1]]
                note(f"{step[0]}: {' '.join(call)}")
                actors[step[0]].stdin.write(json.dumps(call) + "\n")
                actors[step[0]].stdout.readline()
        for _ in range(50):
            tidy(source, ledger)
        assert not ledger.has_work

    with tree.reach(mount) as top:
        on_disk = {name: status.st_ino for name, status, _ in tree.Walk(top)}
    index = ledger.indexes[mount.id]
    assert {name: entry.inode for name, entry in index.entries.items()} == on_disk
    assert all(directory.key for directory in index.top.tree()), (
        "a directory's events would be missed"
    )


@pytest.mark.parametrize("name", ["again", "000000_locals"])
@pytest.mark.parametrize("rechecked", [False, True])
def test_a_create_that_is_merged_away_keeps_its_maker(
    sandbox, actors, monkeypatch, name, rechecked
):
    def call(actor, *words):
        actor.stdin.write(json.dumps(words) + "\n")
        actor.stdout.readline()

    monkeypatch.setattr(rechecks, "SETTLE_SECONDS", 0)
    route = str(sandbox.path("/")), "/dev/shm"
    maker, other = actors
    with contextlib.closing(Fanotify(target_fid=False)) as source:
        ledger = Ledger(source, Processes(), Config().families)
        ledger.add(Mount(tree.identify_at(*route), "/dev/shm", HOST, (route,)))
        tidy(source, ledger)
        for step in ("create", "unlink", "create"):  # unread, so the kernel makes one event of them
            call(maker, step, name)
        read(source, ledger)
        while rechecked and ledger.has_work:
            tidy(source, ledger)
        call(other, "unlink", name)
        read(source, ledger)
    (unlink,) = ledger.take_unlinks()
    assert (unlink.actor.pid, unlink.entry.creator.pid) == (other.pid, maker.pid)
