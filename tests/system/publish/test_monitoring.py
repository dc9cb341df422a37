"""From a real daemon to a page and a dashboard, and the number of series on the way."""

import re
import time
from collections import Counter

import yaml

from shmguard.config import MAX_SITE_FAMILIES, Config
from shmguard.model.records import Verdict
from shmguard.policy.parties import MAX_PARTIES
from shmguard.policy.repair import MOST_REPAIRS
from shmguard.publish.metrics import MAX_MOUNTS, MAX_OWNERS, VERDICTS_PER_FAMILY
from support import crowd, metrics
from support.alertmanager import Alertmanager
from support.cache import CHECKOUT
from support.crowd import MIB
from support.daemon import Daemon
from support.dashboard import DASHBOARD, PANELS, filled, queries
from support.host import ALICE, BOB, CAROL, UNPACKED
from support.manual import examples
from support.prometheus import RULES, Prometheus, with_hasty_alerts
from support.puppet import Puppet, slurm
from support.waiting import wait_for

FROM_RULES = "shmguard:"  # test_fleet.py has the panels that read recorded series
PURGING = "Nodes that purge"  # this panel needs a logind, which a sandbox lacks
GOLDEN = (CHECKOUT / "tests/data/metrics.txt").read_text().splitlines()

# Of 19 built-in families.
NAMES = """
    torch_1_2_3 nccl-Ab12Cd cuda.shm.0.1f.1 sem.mp-abcd1234 sem.loky-1-abcd1234 sem.Ab12Cd
    psm_0123abcd pym-1-abcd1234 joblib_memmapping_folder_1_a plasmaAb12Cd vllm_offload_a.mmap
    sgl_shm_a_1_0123abcd triton_python_backend_shm_region_1 vader_segment.a ucx_shm_posix_1f
    psm3_shm.a __KMP_REGISTERED_LIB_1 PostgreSQL.1 notes
""".split()  # noqa: SIM905


def documented(key):
    """The YAML example in the manual that has this key."""
    page = (CHECKOUT / "docs/monitoring.md").read_text()
    blocks = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", page, re.DOTALL))
    return next(example for example in blocks if key in example)


def test_filling_a_mount_pages_within_a_minute(make_sandbox):
    sandbox = make_sandbox(size="32m")
    daemon = Daemon(sandbox)
    # An incident from before the first scrape, whose counter Prometheus never sees at 0.
    holding = "exec 3> /dev/shm/torch_1_2_3; echo open; exec sleep 600"
    sandbox.spawn("sh", "-c", holding, uid=ALICE, cgroup="train.service").wait_for_output("open")
    sandbox.spawn("sh", "-c", "rm /dev/shm/torch_1_2_3; sleep 600", cgroup="cleanup.service")
    daemon.wait_for_incident("foreign_unlink")

    alertmanager = Alertmanager(sandbox, documented("route")["route"])
    site = sandbox.scratch / "site.yaml"
    site.write_text(yaml.safe_dump(documented("groups")))
    config = documented("scrape_configs") | {"global": {"evaluation_interval": "1s"}}
    config["rule_files"] = [str(RULES), str(site)]
    for section, port in (
        (config["scrape_configs"][0], daemon.port),
        (config["alerting"]["alertmanagers"][0], alertmanager.port),
    ):
        section["static_configs"] = [{"targets": [f"127.0.0.1:{port}"]}]
    Prometheus(sandbox, config=config)

    # An earlier job that ran the mount low and has gone is no party to this.
    Puppet(sandbox, "hold('old', 28 * MIB)", uid=CAROL, cgroup=slurm(4000))
    daemon.wait_for_incident("space_low", lambda one: "slurm:4000" in one["workloads"])
    sandbox.kill_cgroup(slurm(4000))
    sandbox.run("rm", "/dev/shm/old")
    Puppet(sandbox, "hold('small', MIB)", uid=BOB, cgroup=slurm(4212))

    began = time.monotonic()
    Puppet(sandbox, "hold('dataset', 31 * MIB)", cgroup=slurm(4211))
    page = wait_for(lambda: alertmanager.delivered.get("ShmFull"), 60, what="the page")
    print(f"paged after {time.monotonic() - began:.0f} s")

    assert page["labels"]["severity"] == "critical"
    summary = f"/dev/shm (host) on 127.0.0.1:{daemon.port} is 100% full"
    assert page["annotations"]["summary"] == summary
    (example,) = examples("monitoring.md", "What a page says", "text")
    assert page["annotations"]["description"] == example.strip()
    assert "shmguard status" in page["annotations"]["action"]
    url = documented("groups")["groups"][0]["rules"][0]["labels"]["url"]
    assert page["annotations"]["runbook"] == f"{url}#shmfull"
    ticket = wait_for(lambda: alertmanager.delivered.get("ShmForeignUnlink"))
    culprit, victim = ticket["annotations"]["description"].splitlines()
    assert culprit.startswith("Caused by: unit:cleanup.service user root. ")
    assert victim == "Hit: unit:train.service user alice"
    assert alertmanager.delivered.keys() == {"ShmFull", "ShmForeignUnlink"}


def test_a_sole_filler_that_dies_is_the_culprit_of_one_page(make_sandbox):
    box = make_sandbox(size="64m")  # exit records need the first pid namespace
    daemon = Daemon(box)
    prometheus = Prometheus(box, daemon.port, config=with_hasty_alerts(box))
    mapping = "at = map_only(hold('psm_0123abcd', 99 * MIB, sparse=True))"
    job = Puppet(box, mapping, "unlink('psm_0123abcd')", "write(at, 63 * MIB)", cgroup=slurm(4213))
    told = prometheus.wait_for_alert("ShmFull", "alice", severity="critical")
    assert told["description"] == "Caused by: slurm:4213 user alice"

    job.begin("write(at, 99 * MIB)")
    daemon.wait_for_incident("sigbus")
    prometheus.wait_for_value('shmguard_jobs_lost_total{fault="space"}', 1)
    prometheus.wait_for_value('count(shmguard:incidents:recent{kind="sigbus"})', 1)
    (line,) = prometheus.wait_for_alert("ShmJobLost", "alice")["description"].splitlines()
    assert line.startswith("Caused by, and hit: slurm:4213 user alice")
    assert len(prometheus.firing("ShmJobLost")) == 1


def test_a_page_names_who_keeps_breaking_the_mode_and_a_dead_daemons_links_to_another(make_sandbox):
    box = make_sandbox(pid_namespace=True)
    daemon, other = Daemon(box, config={"remedies": {"repair": True}}), Daemon(make_sandbox())
    prometheus = Prometheus(box, daemon.port, other.port, config=with_hasty_alerts(box))
    script = Puppet(box, uid=0, cgroup="harden.service")
    for _ in range(MOST_REPAIRS + 1):
        wait_for(lambda: script.shm_mode == 0o1777)
        script.do("os.chmod('/dev/shm', 0o755)")
    (line,) = prometheus.wait_for_alert("ShmMountBroken", "harden")["description"].splitlines()
    assert line.startswith("Caused by: unit:harden.service user root. Its mode ")

    daemon.stop()
    prometheus.wait_for_value("count(shmguard:runbook:served)", 1)
    link = f"http://127.0.0.1:{other.port}/runbook#shmguarddown"
    instance = f"127.0.0.1:{daemon.port}"
    wait_for(
        lambda: prometheus.wait_for_alert("ShmguardDown", instance=instance)["runbook"] == link
    )
    assert 'id="shmguarddown"' in other.get("/runbook")[1]


def checked_shapes(daemon):
    """Each metric's name, type and labels, as in the golden list, once promtool finds no fault."""
    exposition = daemon.exposition()
    linted = daemon.host.run(UNPACKED / "usr/bin/promtool", "check", "metrics", input=exposition)
    assert not linted.stderr
    types = dict(re.findall(r"^# TYPE (\S+) (\S+)$", exposition, re.MULTILINE))
    return {
        " ".join([sample.name, types[sample.name], *sorted(sample.labels)])
        for sample in metrics.samples(exposition)
    }


def test_every_query_of_the_dashboard_returns_data(make_sandbox):
    sandbox = make_sandbox(pid_namespace=True)
    daemon = Daemon(sandbox, path=None, config={"census": {"interval": "1s"}})
    prometheus = Prometheus(sandbox, daemon.port)
    crowd.stage(sandbox, [crowd.pod(1, names=NAMES)])
    prometheus.wait_for_value("count(shmguard_mount_pod_info)", 1)
    sandbox.run("chmod", "777", "/dev/shm")
    filler = Puppet(sandbox, "hold('most', 220 * MIB)", cgroup=slurm(1))
    daemon.wait_for_incident("space_low", lambda one: "slurm:1" in one["message"])
    filler.begin("grow('more', 4096, 3000, 0.05)")  # only a rising mount has a time until full

    values = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        found = prometheus.api(f"label/{label}/values", **{"match[]": filled(series, **values)})
        (values[variable["name"]],) = found
    for panel in PANELS.values():
        for target in panel["targets"]:
            # Without the fallback, which would answer for a metric that does not exist.
            query = filled(target["expr"], **values).removesuffix(" or vector(0)")
            if panel["title"] == "Nodes lost":
                lost = query
            elif panel["title"] != PURGING and FROM_RULES not in query:
                result = wait_for(lambda q=query: prometheus.query(q), what=query, interval=0.2)
                for label in re.findall(r"{{(\w+)}}", target.get("legendFormat", "")):
                    assert label in result[0][0], query

    def while_rising():
        shapes = checked_shapes(daemon)
        return any("time_to_full" in one for one in shapes) and shapes

    # Additions are welcome, in that list too. Whatever leaves it breaks someone's alert.
    assert sorted(wait_for(while_rising) | {"shmguard_logind_remove_ipc gauge"}) == GOLDEN

    prometheus.wait_for_value(lost, None)  # a slow scrape counts as lost until the next
    daemon.stop()
    prometheus.wait_for_value(lost, 1)


def test_a_node_with_logind_and_debians_client_library_shows_that_it_purges(node):
    shmguard = node.install_shmguard({"guard": {"mode": "observe"}})
    prometheus = Prometheus(node, shmguard.port)
    assert {"shmguard_logind_remove_ipc gauge"} < checked_shapes(shmguard) <= set(GOLDEN)
    for title in (PURGING, "Nodes at risk now"):
        prometheus.wait_for_value(*queries(title), 1)


def busy_node(make_sandbox, workloads, site_families=()):
    """The series of a node with these workloads, and how many it could come to."""
    sandbox = make_sandbox(pid_namespace=True)
    config = {"census": {"interval": "1s"}, "families": list(site_families)}
    daemon = Daemon(sandbox, path=None, config=config)
    stager = crowd.stage(sandbox, workloads)
    pods = sum("logs" in workload for workload in workloads)

    def settled():
        assert stager.running, stager.output
        exposition = daemon.exposition()
        series = metrics.samples(exposition)
        counts = Counter(sample.name.removeprefix("shmguard_") for sample in series)
        watched = metrics.total(exposition, "shmguard_mounts_watched", {})
        counted = metrics.total(exposition, "shmguard_user_bytes", {}) or 0
        owners = min(len(workloads), MAX_OWNERS) + 1
        ready = (
            watched == len(workloads) + 1
            and counted >= sum(workload["used"] for workload in workloads)
            and counts["user_bytes"] == counts["workload_bytes"] == owners
            and counts["mount_pod_info"] >= min(pods, MAX_MOUNTS - 1)
            and counts["segments_unlinked_total"] >= len(NAMES) + len(site_families)
        )
        return ready and (series, counts)

    series, counts = wait_for(settled, 90, what="all workloads to show", interval=1)
    # What a short run cannot stage: every verdict for every family, and all mounts rising at once.
    families = len(Config().families.by_name) + len(site_families)
    most = dict(counts) | {
        "segments_created_total": families,
        "segments_unlinked_total": families * VERDICTS_PER_FAMILY + len(Verdict),
        "family_bytes": min(families, MAX_OWNERS + 1),
        "mount_time_to_full_seconds": counts["mount_used_bytes"],
        "logind_remove_ipc": 1,
        "recent_incidents": MAX_PARTIES,
    }
    print(f"series: {len(series)} measured, {sum(most.values())} at most")
    assert len({(s.name, *s.labels.items()) for s in series}) == len(series)
    return series, sum(most.values())


def test_a_node_with_8_jobs_exports_at_most_450_series(make_sandbox):
    jobs = [crowd.slurm_job(n, uid=2000 + n, names=NAMES) for n in range(8)]
    series, most = busy_node(make_sandbox, jobs)
    assert len(series) <= most <= 450
    assert {s.labels["scope"] for s in series if "scope" in s.labels} == {
        "host",
        *(job["scope"] for job in jobs),
    }


def test_a_node_with_250_containers_exports_at_most_3000_and_keeps_the_fullest(make_sandbox):
    site = [{"name": f"site{n}", "pattern": f"site{n}_.*"} for n in range(MAX_SITE_FAMILIES)]
    names = [*NAMES, *(f"site{n}_a" for n in range(MAX_SITE_FAMILIES))]
    # All use the same, so the smaller a mount is, the fuller. The order of starting is another.
    pods = [
        crowd.pod(n, uid=2000 + n, size=size, used=MIB, names=() if n else names)
        for n, size in enumerate((16 + n * 101 % 250) * MIB for n in range(250))
    ]
    series, most = busy_node(make_sandbox, pods, site)
    assert len(series) <= most <= 3000
    fullest = {pod["scope"] for pod in sorted(pods, key=lambda pod: pod["size"])[: MAX_MOUNTS - 1]}
    for name, others in (("used_bytes", {"host"}), ("pod_info", set())):
        shown = {s.labels["scope"] for s in series if s.name == f"shmguard_mount_{name}"}
        assert shown == fullest | others
    totals = Counter()
    for sample in series:
        totals[sample.name.removeprefix("shmguard_")] += sample.value
    assert totals["user_bytes"] == totals["workload_bytes"] == totals["family_bytes"]
