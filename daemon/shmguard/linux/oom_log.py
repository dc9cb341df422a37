"""The kernel's reports of OOM kills. They outlive the victim, its cgroup and its mounts.

They are read with syslog(2), which needs CAP_SYSLOG. /dev/kmsg would need a privileged pod too.
Past ten kills in 5 s the kernel logs no figures, so those are missed.
"""

import ctypes
import errno
import os
import re
from collections.abc import Iterator

from shmguard.linux import leases, libc, procfs
from shmguard.policy.oom import OomReport

SYSLOG_ACTION_READ_ALL = 3

_TOO_OLD = "older than Linux 5.3, whose reports are not understood"
_NEWEST_BYTES = 2**20  # a report lists every task of the cgroup, at about 100 bytes each
# What programs write to the log has a higher number, for their facility.
_KERNEL_LINE = re.compile(r"^<[0-7]>(?:(?:\[[ \w.]+\])+ )?(.*)", re.MULTILINE)
_START = re.compile(r"^memory: usage \d+kB, limit (?=\d+kB)", re.MULTILINE)
_LIMITED = re.compile(r"^Memory cgroup stats for (/.*):$", re.MULTILINE)
_SHARED = re.compile(r"^shmem (\d+)$", re.MULTILINE)
_COUNTER = re.compile(r"^(\w+) (\d+)$", re.MULTILINE)
_MAPPED = re.compile(r"Memory cgroup out of memory: Killed .*, shmem-rss:(\d+)kB")
_STATS_BEFORE_5_3 = re.compile(r"^Memory cgroup stats for /.*: cache:\d+KB ", re.MULTILINE)


def _shared(counters: dict[str, int], limit: int, killed: str) -> int:
    """The counters can lag far behind a fast fill. The victim's own figure does not.

    Both also count memfds, SysV segments and other tmpfs mounts.
    """
    # With cgroup v1 from Linux 6.5, only the totals take in the cgroups below.
    totals = "total_shmem", "total_rss", "total_cache"
    names = totals if totals[0] in counters else ("shmem", "anon", "file")
    shared, anonymous, files = (counters.get(name, 0) for name in names)
    mapped = int(found[1]) * 1024 if (found := _MAPPED.match(killed)) else 0
    # What it has mapped may be another cgroup's, so only as much counts as is unaccounted for.
    return max(shared, min(mapped, shared + limit - anonymous - files))


def _report(text: str) -> OomReport | None:
    head, _, tail = text.partition("\noom-kill:constraint=CONSTRAINT_MEMCG,")
    stats = head.partition("\nTasks state")[0]  # users choose the names that follow
    counters = {name: int(number) for name, number in _COUNTER.findall(stats)}
    if not (limited := _LIMITED.search(stats)) or not counters.keys() & {"shmem", "total_shmem"}:
        return None
    # A cgroup's name may hold commas, so the line is split by the path that is known already.
    line, _, killed = tail.partition("\n")
    below = line.partition(f",oom_memcg={limited[1]},task_memcg={limited[1]}")[2]
    if victim := re.fullmatch(r"(.*),task=(.*),pid=(\d+),uid=\d+", below):
        limit = int(text.partition("kB")[0]) * 1024
        cgroup, shared = limited[1] + victim[1], _shared(counters, limit, killed)
        return OomReport(int(victim[3]), victim[2], cgroup, limited[1], limit, shared)
    return None


def _messages(log: str) -> str:
    return "\n".join(_KERNEL_LINE.findall(log))


def parse(log: str) -> Iterator[OomReport]:
    """The whole reports of kills at a cgroup's limit, as Linux words them from 5.3."""
    return filter(None, map(_report, _START.split(_messages(log))[1:]))


def _read() -> str:
    buffer = ctypes.create_string_buffer(_NEWEST_BYTES)
    libc.call("klogctl", SYSLOG_ACTION_READ_ALL, buffer, _NEWEST_BYTES)
    return os.fsdecode(buffer.value)


def _kills_since_boot() -> str:
    return procfs.read("/proc/vmstat").partition("\noom_kill ")[2].partition("\n")[0]


class OomLog:
    def __init__(self) -> None:
        """Raises OSError if the log is closed to us."""
        self._kills = _kills_since_boot()
        # Only a report shows its form. Until then, leases tell: they changed in the same release.
        self.blind_spot = (
            f"OOM kills, probably (this kernel seems to be {_TOO_OLD})"
            if leases.refusal() == errno.EAGAIN
            else None
        )
        self._seen = self._reports()
        self._untaken: set[OomReport] = set()

    def _reports(self) -> set[OomReport]:
        log = _read()
        messages = _messages(log)
        if _SHARED.search(messages):  # first, since a cgroup's name can imitate the old form
            self.blind_spot = None
        elif _STATS_BEFORE_5_3.search(messages):
            self.blind_spot = f"OOM kills (this kernel reports them like one {_TOO_OLD})"
        return set(parse(log))

    def refresh(self) -> None:
        """Reads the log only if the OOM killer has been at work."""
        if (kills := _kills_since_boot()) != self._kills:
            reports = self._reports()
            self._untaken = (self._untaken & reports) | (reports - self._seen)
            self._kills, self._seen = kills, reports

    def take(self, pid: int, comm: str) -> OomReport | None:
        """The report on a process that has just died of SIGKILL. It is given only once."""
        for report in self._untaken:
            if (report.pid, report.comm) == (pid, comm):
                self._untaken.remove(report)
                return report
        return None
