"""The watch for opens, on real files and a clock that the test moves."""

import os

import pytest

from shmguard import clock
from shmguard.linux import tree
from shmguard.model.records import HOST, Mount
from shmguard.watch import opens


class Watched:
    def __init__(self, top, monkeypatch):
        self.top, self.opens, self.now = top, opens.Opens(), 100.0
        monkeypatch.setattr(clock, "now", lambda: self.now)
        with tree.closing(os.open(top, os.O_PATH)) as fd:
            self.mount = Mount(tree.identify(fd), str(top), HOST, (("/", str(top)),))
        self.stamps = {}
        for name in "abc":
            (top / name).touch()
            self.stamps[name] = tree.stamp_of((top / name).stat())

    def look(self, names="abc", **options):
        """Ten seconds later: for how long each has been quiet, and whether it was opened."""
        self.now += 10
        files = {name: self.stamps[name] for name in names}
        quiet = self.opens.look("group", self.mount, files.items(), **options)
        return {name: quiet[one.inode][:2] for name, one in files.items() if one.inode in quiet}

    def open(self, name):
        (self.top / name).read_bytes()


@pytest.fixture
def watched(tmp_path, monkeypatch):
    return Watched(tmp_path, monkeypatch)


def test_each_open_restarts_the_wait_of_that_file_alone(watched):
    assert watched.look("ab") == {"a": (0, False), "b": (0, False)}
    watched.open("a")
    assert watched.look("ab") == {"a": (0, True), "b": (10, False)}
    assert watched.look("ab") == {"a": (10, True), "b": (20, False)}
    watched.open("a")
    assert watched.look("ab") == {"a": (0, True), "b": (30, False)}


def test_a_look_at_some_files_takes_nothing_from_the_next_look_at_all(watched):
    watched.look()
    watched.open("a")
    for _ in range(2):
        assert watched.look("a", whole=False) == {"a": (0, True)}
    assert watched.look() == {"a": (0, True), "b": (30, False), "c": (30, False)}


def test_an_open_is_seen_after_more_events_than_the_kernel_queues(watched):
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        rounds = int(limit.read()) // 2 + 1  # an open and the end of its watch are two
    watched.look()
    for _ in range(rounds):
        watched.open("a")
        watched.look("a", whole=False)
    watched.open("b")
    assert [opened for _, opened in watched.look().values()] == [True, True, False]


def test_a_file_that_has_gone_or_been_replaced_is_left_out(watched):
    watched.look()
    (watched.top / "a").replace(watched.top / "b")
    assert watched.look() == {"c": (10, False)}


def test_files_past_the_limit_wait_until_there_is_room(watched, tmp_path, monkeypatch):
    (tmp_path / "limit").write_text("6")
    monkeypatch.setattr(opens, "_LIMIT", str(tmp_path / "limit"))
    watched.look()
    assert watched.look() == {"a": (10, False), "b": (10, False), "c": (0, False)}
    assert "max_user_watches" in watched.opens.blind_spot
    watched.look("bc")
    watched.look("bc")
    assert watched.look("bc") == {"b": (40, False), "c": (10, False)}
    assert watched.opens.blind_spot is None
