"""The Prometheus collector. No label holds a pid or a segment's name, and all are bounded."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from shmguard import __version__, clock, text
from shmguard.config import Config, writing
from shmguard.model.families import OTHER
from shmguard.model.incident import Party
from shmguard.model.kinds import Kind, Remedy, Severity, row
from shmguard.model.records import HOST, GuardState, Json, State
from shmguard.paths import DRAINED_BY_NHC, DRAINED_BY_SLURM_HOOK
from shmguard.policy.parties import MAX_PARTIES
from shmguard.publish import report
from shmguard.watch.activity import Activity
from shmguard.watch.users import name_or_uid
from shmguard.watch.view import View

MAX_MOUNTS = 180
VERDICTS_PER_FAMILY = 3  # on average
MAX_OWNERS = 32  # users, and workloads

_PARTY = "user", "workload", "workload_name", "pod_namespace", "image"
_LASTING = [kind for kind in Kind if row(kind).get("lasts")]
_EXPORTED_KEYS = (
    "guard.mode",
    *("remedies.grow", "remedies.grow_limit", "remedies.repair", "remedies.reclaim"),
    "remedies.raise_limits",
)

Samples = Iterable[tuple[tuple[object, ...], float | None]]


def _fullness(mount: Json) -> float:
    """By the peak, so that a mount which ran full between two scrapes is not left out."""
    shares = (("peak_used_bytes", "size_bytes"), ("inodes_used", "inodes"))
    return max((mount[used] / mount[limit] for used, limit in shares if mount[limit]), default=0.0)


class Scrape:
    """What one scrape reads."""

    def __init__(self, view: View, owners: Mapping[str, Samples], port: int) -> None:
        self.view, self.owners, self.port = view, owners, port
        self.activity = view.ledger.activity if view.ledger else Activity()
        every = report.mounts(view)
        every.sort(key=lambda mount: (mount["scope"] != HOST, -_fullness(mount)))
        self.mounts, self.watched = every[:MAX_MOUNTS], len(every)


class Definition(NamedTuple):
    name: str
    labels: tuple[str, ...]
    help: str
    samples: Callable[[Scrape], Samples]


def _one(name: str, help_text: str, value: Callable[[View], float | None]) -> Definition:
    return Definition(name, (), help_text, lambda scrape: [((), value(scrape.view))])


def _where(mount: Json) -> tuple[str, str]:
    return mount["mount"], mount["scope"]


def _per_mount(key: str, help_text: str, name: str | None = None) -> Definition:
    def samples(scrape: Scrape) -> Samples:
        return ((_where(mount), mount[key]) for mount in scrape.mounts)

    return Definition(f"mount_{name or key}", ("mount", "scope"), help_text, samples)


def _per_owner(label: str, noun: str) -> Definition:
    help_text = f"Bytes by {noun}: the largest {MAX_OWNERS}, and the rest as other."
    name = "user" if label == "uid" else label
    return Definition(f"{name}_bytes", (label,), help_text, lambda s: s.owners.get(label, ()))


def _by_kind(kinds: Iterable[Kind], counts: Mapping[tuple[Kind, Severity], int]) -> Samples:
    """Every pair is exported from the start, so that increase() sees the first incident."""
    zeros = {(kind, Severity(name)): 0 for kind in kinds for name in row(kind)["severities"]}
    return (zeros | dict(counts)).items()


def _unlinked(scrape: Scrape) -> Samples:
    """The pairs come in the order of their first unlink, so none ever changes its series."""
    most, totals = (
        VERDICTS_PER_FAMILY * len(scrape.view.config.families.by_name),
        Counter[tuple[object, ...]](),
    )
    for number, ((family, verdict), count) in enumerate(scrape.activity.unlinked.items()):
        totals[family if number < most else OTHER.name, verdict] += count
    return totals.items()


def _party(party: Party) -> tuple[str, ...]:
    user = "" if party.uid is None else name_or_uid(party.uid)
    workload = party.workload
    if workload is None or workload.is_posix_session:  # which is named after a pid
        return user, "", "", "", ""
    name = workload.known_as or ""
    return user, workload.name, name, name.rpartition("/")[0], workload.image or ""


def _parties(scrape: Scrape) -> Samples:
    view, totals = scrape.view, Counter[tuple[object, ...]]()
    for part, state, times in view.parties.recent(view.conditions.active(), clock.now()):
        labels = state, *part[:-1], *_party(part.party)
        totals[tuple(text.printable(str(one)) for one in labels)] += times  # lives share a name
    return totals.items()


def _ipc(key: str) -> Callable[[Scrape], Samples]:
    return lambda s: (((one["resource"],), one[key]) for one in report.ipc_usage(s.view))


def _of_jobs(name: str, label: str, which: str) -> Definition:
    def samples(scrape: Scrape) -> Samples:
        return (((key,), count) for key, count in dict(scrape.view.totals.jobs[name]).items())

    return Definition(f"jobs_{name}_total", (label,), f"{which}, each once.", samples)


def _settings(config: Config) -> Samples:
    return [
        ((*(writing.as_word(config, key) for key in _EXPORTED_KEYS), writing.digest(config)), 1)
    ]


DEFINITIONS = (
    Definition(
        "build_info",
        ("version", "backend"),
        "Always 1. The version, and the source of file events.",
        lambda s: [((__version__, s.view.backend), 1)],
    ),
    Definition(
        "web_info",
        ("scheme", "port"),
        "Always 1. How to reach this port, for the alerts' links to the runbook.",
        lambda s: [(("https" if s.view.config.tls_cert else "http", s.port), 1)],
    ),
    _one("start_time_seconds", "When the daemon started, in Unix time.", lambda v: v.start_time),
    _one(
        "config_last_reload_successful",
        "0 if the daemon rejected its configuration file, and runs on older settings.",
        lambda view: "config" not in view.warnings,
    ),
    Definition(
        "config_info",
        (*(key.replace(".", "_") for key in _EXPORTED_KEYS), "digest"),
        "Always 1. The mode and remedies in force, and a digest of the settings.",
        lambda s: _settings(s.view.config),
    ),
    _per_mount("size_bytes", "The mount's size; 0 if it has no limit."),
    _per_mount("used_bytes", "Bytes in use, as df counts them."),
    _per_mount("peak_used_bytes", "The highest usage of the last 5 minutes."),
    _per_mount("overcommitted_bytes", "Bytes that sparse segments promise beyond the free space."),
    _per_mount("inodes", "The mount's limit on files; 0 if it has none."),
    _per_mount("inodes_used", "Files in use."),
    _per_mount(
        "seconds_until_full",
        "Time until full at the pace of up to the last 10 s. Absent while usage is not rising.",
        name="time_to_full_seconds",
    ),
    Definition(
        "mount_state_bytes",
        ("mount", "scope", "state"),
        "Used bytes by state, at the last census.",
        lambda s: (((*_where(m), state), m["bytes"][state]) for m in s.mounts for state in State),
    ),
    Definition(
        "mount_pod_info",
        ("mount", "scope", "pod_namespace", "pod_name"),
        "Always 1. The pod behind a scope, where the node can tell.",
        lambda s: (((*_where(m), *m["pod"].split("/")), 1) for m in s.mounts if m["pod"]),
    ),
    Definition(
        "mounts_watched",
        (),
        f"Mounts watched. Only the host's and the fullest, {MAX_MOUNTS} in all, have series.",
        lambda s: [((), s.watched)],
    ),
    _per_owner("uid", "owner"),
    _per_owner("workload", "workload"),
    _per_owner("family", "family"),
    Definition(
        "segments_created_total",
        ("family",),
        "Segments created.",
        lambda s: (((k,), n) for k, n in s.activity.created.items()),
    ),
    Definition(
        "segments_unlinked_total",
        ("family", "verdict"),
        "Segments unlinked.",
        _unlinked,
    ),
    Definition(
        "incidents_total",
        ("kind", "severity"),
        "Incidents, counted before repeats are folded.",
        lambda s: _by_kind(Kind, s.view.incidents),
    ),
    Definition(
        "recent_incidents",
        ("state", "kind", "severity", "cause", "meaning", "fault", "scope", "role", *_PARTY),
        f"Active and recent incidents, by victim and by culprit. {MAX_PARTIES} series at most.",
        _parties,
    ),
    _of_jobs("lost", "fault", "Jobs that died of shared memory"),
    _of_jobs("saved", "by", "Jobs that needed what the guard or a remedy kept"),
    _of_jobs("preventable", "by", "Lost jobs that the guard or a remedy would have saved"),
    Definition(
        "gpu_seconds_total",
        ("outcome",),
        "GPU time that was lost, held by stuck exits, saved, or preventable (a part of the lost).",
        lambda s: (((name,), time) for name, time in dict(s.view.totals.gpu_seconds).items()),
    ),
    Definition(
        "removed_bytes_total",
        ("cause",),
        "Bytes that shmguard has freed: by reap, own_files, reclaim or the guard's sweep.",
        lambda s: (((cause,), size) for cause, size in dict(s.view.removed_bytes).items()),
    ),
    Definition(
        "remedies_total",
        ("remedy",),
        "Changes that each remedy has made.",
        lambda s: (((remedy,), s.view.remedies[Kind.REMEDIED, remedy]) for remedy in Remedy),
    ),
    Definition(
        "would_remedy_total",
        ("remedy",),
        "Faults that each remedy would have mended, had it been on.",
        lambda s: (((remedy,), s.view.remedies[Kind.WOULD_REMEDY, remedy]) for remedy in Remedy),
    ),
    Definition(
        "conditions",
        ("kind", "severity"),
        "Problems that are active now.",
        lambda s: _by_kind(
            _LASTING, Counter((one.kind, one.severity) for one in s.view.conditions.active())
        ),
    ),
    _one(
        "node_drained",
        "1 while a Slurm hook or the NHC check keeps jobs off the node.",
        lambda _: any(map(os.path.exists, (DRAINED_BY_SLURM_HOOK, DRAINED_BY_NHC))),
    ),
    _one(
        "logind_remove_ipc",
        "1 if the running logind purges at logout. Absent if unknown.",
        lambda view: view.logind.remove_ipc,
    ),
    Definition(
        "guard_state",
        ("state",),
        "1 for the guard's present state: off, protecting, not_needed, failed or unknown.",
        lambda s: (((state,), s.view.guard.state is state) for state in GuardState),
    ),
    _one("guard_sweeps_owed", "Users whose leftovers await a sweep.", lambda v: v.sweeps_owed),
    Definition("ipc_used", ("resource",), "SysV and POSIX queue resources in use.", _ipc("used")),
    Definition("ipc_limit", ("resource",), "The kernel's limit on a resource.", _ipc("limit")),
    _one(
        "ipc_orphaned_bytes",
        "Bytes of SysV shared memory that ended workloads left behind.",
        lambda view: sum(o.object.size for o in view.census.orphaned_ipc) if view.census else None,
    ),
    _one(
        "event_overflows_total",
        "Times that the kernel's event queue overflowed.",
        lambda view: view.ledger.overflows if view.ledger else 0,
    ),
    _one(
        "history_damaged_rows",
        "Damaged rows that the daemon has found in the history, and leaves out.",
        lambda view: len(view.damaged_rows),
    ),
    _one(
        "census_timestamp_seconds",
        "When the last census ended, in Unix time.",
        lambda view: view.census.time if view.census else None,
    ),
    _one(
        "census_complete",
        "1 if the last census saw every process and every name.",
        lambda view: view.census.complete if view.census else None,
    ),
    _one(
        "blind_spots",
        "Things that the daemon cannot see.",
        # Many sound kernels have no kprobes, and an alert on each would hide the real faults.
        lambda view: len(view.all_blind_spots) - ("refusals" in view.blind_spots),
    ),
    Definition(
        "part_up",
        ("part",),
        "0 while a part of the daemon fails. The others go on.",
        lambda s: (((part,), up) for part, up in dict(s.view.parts_up).items()),
    ),
)


def _capped(sizes: Counter[object]) -> Samples:
    rest = sizes.pop("other", 0) + sizes.pop(None, 0)
    rest += sum(size for _, size in sizes.most_common()[MAX_OWNERS:])
    return [*(((name,), size) for name, size in sizes.most_common(MAX_OWNERS)), (("other",), rest)]


class ShmguardCollector(Collector):
    def __init__(self, view: View) -> None:
        self._view, self._port = view, view.config.listen[1]  # a reload does not move the port
        self._summed: tuple[float, dict[str, Samples]] = 0.0, {}

    def collect(self) -> Iterator[Metric]:
        census = self._view.census
        if census and census.started != self._summed[0]:
            owners = report.owners(list(census.summary))
            self._summed = census.started, {key: _capped(sizes) for key, sizes in owners.items()}
        scrape = Scrape(self._view, self._summed[1], self._port)
        for name, labels, help_text, samples in DEFINITIONS:
            family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            metric = family(f"shmguard_{name}", help_text, labels=labels)
            for values, value in samples(scrape):
                if value is not None:
                    metric.add_metric([text.printable(str(v)) for v in values], float(value))
            yield metric
