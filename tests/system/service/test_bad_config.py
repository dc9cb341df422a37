"""A bad configuration file, missing TLS files or a taken port never leave a node unguarded."""

import json

from support.cache import quietly
from support.daemon import Daemon
from support.host import ALICE
from support.snippets import leaver
from support.waiting import wait_for

CONFIG, UNIT = "/etc/shmguard/config.yaml", "shmguard.service"
METRIC = "shmguard_config_last_reload_successful"
GOOD = "guard: {mode: protect}\nleaks: {min_age: 0, keep: [psm_0000beef]}\n"
TYPO, WHY = GOOD + "spase: {}\n", "line 3: unknown key spase"
TLS = "web: {tls_cert_file: /etc/shmguard/crt, tls_key_file: /etc/shmguard/key}\n"
KEEP, BOTH = ["psm_0000beef"], ["psm_0000beef", "psm_0123abcd"]


def as_after_a_reboot(node, shmguard):
    shmguard.stop()
    node.sh("""
        rm -rf /run/shmguard /run/systemd/logind.conf.d/*shmguard*
        systemctl kill --kill-who=main --signal=HUP systemd-logind
        systemctl reset-failed
    """)
    wait_for(node.remove_ipc)


def reap(node, shmguard):
    """What a reap leaves of two old segments, and how it ended."""
    for name in BOTH:
        node.run(*leaver(name, 1), uid=ALICE)
    done = shmguard.cli("reap", "--path=/dev/shm", "--min-age=0", "--apply")
    return sorted(path.name for path in node.shm.glob("psm_*")), done


def test_a_typo_is_visible_and_the_last_accepted_settings_stay(node):
    shmguard = node.install_shmguard(GOOD)
    assert (shmguard.metric(METRIC), shmguard.cli_json("status")["warnings"]) == (1, [])
    shmguard.write_config(TYPO)
    assert node.run("systemctl", "reload", UNIT, check=False).returncode == 1
    assert WHY in node.unit_property(UNIT, "StatusText")
    assert shmguard.metric(METRIC) == 0

    as_after_a_reboot(node, shmguard)
    left, done = reap(node, shmguard)
    assert (left, done.returncode) == (KEEP, 0)
    assert WHY in done.stderr
    shmguard.start()
    assert reap(node, shmguard)[0] == KEEP
    assert not node.remove_ipc()
    assert shmguard.metric(METRIC) == 0
    assert WHY in shmguard.cli("status", check=True).stdout
    wait_for(lambda: "Started on the last accepted configuration" in shmguard.output)

    shmguard.write_config(GOOD)
    assert "only root" in shmguard.cli("reload", uid=ALICE).stderr
    shmguard.systemctl("reload")
    assert (shmguard.metric(METRIC), node.unit_property(UNIT, "StatusText")) == (1, "")
    assert reap(node, shmguard)[0] == KEEP

    for closed in (CONFIG, "/etc/shmguard"):
        node.run("chmod", "o-rx", closed)
        done = shmguard.cli("status", "--json", uid=ALICE, check=True)
        assert json.loads(done.stdout)["daemon"]
        assert "settings that the daemon accepted. cannot read" in done.stderr

    # A busy daemon is waited for.
    pid = shmguard.pid
    node.run("kill", "-STOP", pid)
    node.spawn("sh", "-c", f"sleep 1; kill -CONT {pid}")
    assert "settings that the daemon accepted" in shmguard.cli("status", uid=ALICE).stderr


def test_a_bad_drop_in_alerts_with_no_reload_and_stops_only_the_reaps_that_it_may_mean(node):
    shmguard = node.install_shmguard(GOOD + "census.interval: 200ms\n")
    drop_in = "/etc/shmguard/config.d/50-site.yaml"
    for typo, left in {
        "space.warnign: 70% # not psm_0123abcd": KEEP,
        "leaks: {kep: [psm_0123*]}": BOTH,
        "leaks:\n\tkeep:psm_0123*": BOTH,
        "leaks.keep: [\u201cpsm_0123*\u201d]": BOTH,
    }.items():
        node.write(drop_in, typo)
        wait_for(lambda: shmguard.metric(METRIC) == 0)
        assert drop_in in shmguard.cli_json("status")["warnings"][0]
        found, done = reap(node, shmguard)
        assert (found, done.returncode) == (left, 0), typo
        node.run("rm", drop_in)
        wait_for(lambda: shmguard.metric(METRIC) == 1)
    assert reap(node, shmguard)[0] == KEEP


def test_with_no_accepted_settings_commands_go_on_but_reap_refuses(node):
    shmguard = node.install_shmguard(TYPO, start=False)
    for command in ("status", "ls", "explain psm_0123abcd", "reap", "fix", "guard on"):
        done = shmguard.cli(*command.split(), check=True)
        assert "used the default settings" in done.stderr
        assert WHY in done.stderr
    assert not node.remove_ipc()
    verdict, *_, warning = node.sh(
        "shmguard check --format nagios 2>&1 || true"
    ).stdout.splitlines()
    assert verdict.startswith(("SHM OK", "SHM WARNING"))
    assert WHY in warning
    assert shmguard.cli("status", "--config", CONFIG).returncode == 1

    left, done = reap(node, shmguard)
    assert (len(left), done.returncode) == (2, 1)
    assert WHY in done.stderr


def test_the_service_guards_without_its_port_and_opens_it_later(node):
    def assert_guards_and_warns(words):
        shmguard.start()
        assert not node.remove_ipc()
        (warning,) = shmguard.cli_json("status")["warnings"]
        assert words in warning

    def listeners():
        return [line for line in node.read("/proc/net/tcp").splitlines() if ":275D 0000" in line]

    shmguard = node.install_shmguard(GOOD, start=False)
    code = "import socket, signal; s = socket.create_server(('127.0.0.1', 10077)); signal.pause()"
    node.start_job("python3", "-c", code, uid=ALICE, name="squatter")
    wait_for(listeners)
    assert_guards_and_warns("Address already in use")
    node.run("systemctl", "stop", "squatter")
    wait_for(lambda: shmguard.get("/healthz")[0] == 200)

    # An operator who narrows the address must not believe that a reload has closed the old one.
    shmguard.write_config(GOOD + "web.listen_address: 127.0.0.1:10078\n")
    for _ in range(2):
        shmguard.systemctl("reload")
        (warning,) = shmguard.cli_json("status")["warnings"]
        assert "needs a restart" in warning
        assert "127.0.0.1:10077" in warning
    shmguard.write_config(GOOD)
    shmguard.systemctl("reload")
    assert shmguard.cli_json("status")["warnings"] == []

    shmguard.write_config(GOOD + TLS)
    done = shmguard.cli("config")
    assert done.returncode == 1
    assert "web.tls_cert_file /etc/shmguard/crt: No such file" in done.stderr
    new = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=node"
    directory = node.path("/etc/shmguard")
    quietly(
        "openssl",
        "req",
        "-x509",
        *new.split(),
        "-keyout",
        directory / "key",
        "-out",
        directory / "crt",
    )
    assert "as root" in shmguard.cli("config", uid=ALICE, check=True).stderr
    shmguard.systemctl("reload")

    as_after_a_reboot(node, shmguard)
    node.run("mv", "/etc/shmguard/key", "/etc/shmguard/away")
    assert_guards_and_warns("web.tls_key_file /etc/shmguard/key: No such file")
    assert not listeners()
    node.run("mv", "/etc/shmguard/away", "/etc/shmguard/key")
    wait_for(lambda: "Metrics: https://" in shmguard.output)
    assert shmguard.cli_json("status")["warnings"] == []


def test_the_saved_copy_stands_in_for_its_own_file_only(sandbox):
    daemon = Daemon(sandbox, config={"families": [{"name": "first", "pattern": "x"}]})
    daemon.write_config({"families": [{"name": "second", "pattern": "x"}]})
    daemon.process.signal(1)
    daemon.process.wait_for_output("was reloaded")
    daemon.stop()
    daemon.write_config(TYPO)

    sandbox.write("/run/other.yaml", TYPO)
    other = ("--config=/run/other.yaml", "--state-dir", daemon.state_dir, "--path=/dev/shm")
    done = sandbox.run("shmguard", "run", *other, "--web.listen-address=127.0.0.1:0", check=False)
    assert done.returncode == 1
    assert WHY in done.stderr

    daemon.start()
    sandbox.write("/dev/shm/x", "")
    wait_for(lambda: daemon.metric("shmguard_segments_created_total", family="second") == 1)
    assert daemon.metric(METRIC) == 0
