"""Answers that the kernel under the tests does not give, or not on demand."""

import errno
import os

import pytest

from shmguard.linux import leases, libc, oom_log, tree

# Up to 4.20, and from 5.0 to 5.2. All figures of a cgroup are on one line.
STATS = (
    "memory: usage 51200kB, limit 51200kB, failcnt 125",
    "memory+swap: usage 0kB, limit 9007199254740988kB, failcnt 0",
    "kmem: usage 0kB, limit 9007199254740988kB, failcnt 0",
    (
        "Memory cgroup stats for /job: cache:50176KB rss:1024KB rss_huge:0KB shmem:50176KB "
        "mapped_file:0KB dirty:0KB writeback:0KB inactive_anon:50176KB active_anon:1024KB "
        "inactive_file:0KB active_file:0KB unevictable:0KB"
    ),
)
KILLED = "Killed process 7 (dd) total-vm:14456kB, anon-rss:1024kB, file-rss:504kB, shmem-rss:0kB"
LINUX_4 = "Task in /job killed as a result of limit of /job", *STATS, KILLED
LINUX_5_0 = (
    *STATS,
    (
        "oom-kill:constraint=CONSTRAINT_NONE,nodemask=(null),cpuset=/,mems_allowed=0,"
        "oom_memcg=/job,task_memcg=/job,task=dd,pid=7,uid=0"
    ),
    f"Memory cgroup out of memory: {KILLED}",
)
LATER = STATS[0], "Memory cgroup stats for /job:", "anon 4096", "shmem 0"
IMITATION = STATS[0], f"{STATS[-1]}:", "anon 4096", "shmem 0"


@pytest.fixture
def logged(monkeypatch):
    lines = []
    monkeypatch.setattr(oom_log, "_read", lambda: "".join(f"<6>[ 1.0] {one}\n" for one in lines))
    monkeypatch.setattr(oom_log, "_kills_since_boot", lambda: len(lines))
    return lines


@pytest.mark.parametrize(
    ("report", "is_blind"), [(LINUX_4, True), (LINUX_5_0, True), (LATER, False), (IMITATION, False)]
)
def test_an_old_oom_report_is_a_blind_spot(logged, report, is_blind):
    running = oom_log.OomLog()
    assert running.blind_spot is None
    logged += report
    running.refresh()
    for log in (running, oom_log.OomLog()):
        assert ("Linux 5.3" in (log.blind_spot or "")) == is_blind


def test_until_the_first_report_refused_leases_make_it_a_guess(logged, monkeypatch):
    monkeypatch.setattr(leases, "refusal", lambda: errno.EAGAIN)
    log = oom_log.OomLog()
    assert "probably" in log.blind_spot
    logged += LATER  # a distribution can have taken over one change and not the other
    log.refresh()
    assert log.blind_spot is None


@pytest.mark.parametrize(("error", "reached"), [(errno.EAGAIN, True), (errno.ENOSYS, False)])
def test_a_cached_walk_outlasts_a_burst_of_mounts(monkeypatch, error, reached):
    failures = [error] * 8

    def open_cached(*_):
        if failures:
            raise OSError(failures.pop(), "refused")
        return os.open("/dev/shm", os.O_PATH)

    monkeypatch.setattr(libc, "open_cached", open_cached)
    if found := tree.cached_tmpfs(-1, "/dev/shm"):
        os.close(found)
    assert (bool(found), len(failures)) == (reached, 0 if reached else 7)


@pytest.mark.parametrize("has_noswap", [False, True])
def test_a_resize_repeats_noswap_only_where_it_is_wanted(monkeypatch, has_noswap):
    """As Linux 6.4 to 6.17 answer. tests/wide/test_linux_6_12.py asks a real one."""
    given, applied = {}, []

    def pick(_):
        given.clear()
        return os.open(os.devnull, os.O_RDONLY)

    def configure(_, command, key, value):
        if command != libc.FSCONFIG_CMD_RECONFIGURE:
            given[key] = value
        elif (b"noswap" in given) != has_noswap:
            raise OSError(errno.EINVAL, "refused")
        else:
            applied.append(given[b"size"])

    monkeypatch.setattr(libc, "_pick", pick)
    monkeypatch.setattr(libc, "_configure", configure)
    libc.resize_tmpfs(-1, "size=1024k")
    assert applied == [b"1024k"]
