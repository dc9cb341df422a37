"""The HTTP port with TLS, client certificates, and clients that only take up room."""

import contextlib
import http.client
import select
import shutil
import signal
import socket
import ssl

import pytest
import yaml

from shmguard.service.web import WebServer
from support.cache import quietly
from support.daemon import Daemon
from support.host import ALICE, free_port
from support.prometheus import Prometheus, with_hasty_alerts
from support.waiting import wait_for

NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")
PATIENCE_SECONDS = 5  # well under the 10 s after which the daemon gives up on a silent client


@pytest.fixture(scope="module")
def issued(tmp_path_factory):
    directory = tmp_path_factory.mktemp("certificates")

    def issue(name, *options):
        files = ("-keyout", f"{name}.key", "-out", f"{name}.crt", "-subj", f"/CN={name}")
        quietly("openssl", "req", "-x509", *NEW_KEY, *files, *options, cwd=directory)

    leaf = ("-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1")
    for name in ("ca", "other-ca"):
        issue(name, "-addext", "keyUsage=keyCertSign")
    for name, ca in {
        "server": "ca",
        "renewed": "ca",
        "client": "ca",
        "stranger": "other-ca",
    }.items():
        issue(name, "-CA", f"{ca}.crt", "-CAkey", f"{ca}.key", *leaf)
    locking = ("-in", "server.key", "-out", "locked.key", "-aes128", "-passout", "pass:secret")
    quietly("openssl", "pkey", *locking, cwd=directory)
    (directory / "empty").touch()
    return directory


@pytest.fixture
def files(issued, sandbox):
    return shutil.copytree(issued, sandbox.scratch / "tls")


def settings(directory, **names):
    return {"web": {f"tls_{key}_file": str(directory / name) for key, name in names.items()}}


class TlsDaemon(Daemon):
    def __init__(self, sandbox, directory, **more):
        self.directory = directory
        super().__init__(
            sandbox, config=settings(directory, cert="server.crt", key="server.key", **more)
        )

    def connect(self, client="client"):
        context = ssl.create_default_context(cafile=self.directory / "ca.crt")
        if client:
            context.load_cert_chain(
                self.directory / f"{client}.crt", self.directory / f"{client}.key"
            )
        return http.client.HTTPSConnection(
            "127.0.0.1", self.port, context=context, timeout=PATIENCE_SECONDS
        )

    def get(self, path, client="client"):
        return fetch(self.connect(client), path)

    def common_name(self):
        with contextlib.closing(self.connect()) as connection:
            connection.connect()
            return connection.sock.getpeercert()["subject"][0][0][1]


def fetch(connection, path):
    with contextlib.closing(connection), contextlib.suppress(OSError):
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    return None, ""


def in_plain(daemon, path):
    return fetch(
        http.client.HTTPConnection("127.0.0.1", daemon.port, timeout=PATIENCE_SECONDS), path
    )


def test_without_a_client_ca_anyone_gets_https_and_nobody_plain_http(sandbox, files):
    daemon = TlsDaemon(sandbox, files)
    assert "shmguard_build_info" in daemon.get("/metrics", client=None)[1]
    assert in_plain(daemon, "/metrics") == (None, "")
    daemon.process.wait_for_output(f"https://127.0.0.1:{daemon.port}/metrics")


def test_with_a_client_ca_only_its_clients_get_in(sandbox, files):
    daemon = TlsDaemon(sandbox, files, client_ca="ca.crt")
    for path in ("/", "/metrics", "/healthz", "/runbook"):
        assert daemon.get(path)[0] == 200
        assert daemon.get(path, None) == daemon.get(path, "stranger") == (None, "")
        assert in_plain(daemon, path) == (None, "")
    assert "HTTP request failed" not in daemon.output

    names = {"ca_file": "ca.crt", "cert_file": "client.crt", "key_file": "client.key"}
    job = {
        "job_name": "shmguard",
        "scheme": "https",
        "tls_config": {key: str(files / name) for key, name in names.items()},
        "static_configs": [{"targets": [f"127.0.0.1:{daemon.port}"]}],
    }
    prometheus = Prometheus(sandbox, config={"scrape_configs": [job], **with_hasty_alerts(sandbox)})
    link = f"https://127.0.0.1:{daemon.port}/runbook"
    prometheus.wait_for_value(f'shmguard:runbook:served{{url="{link}"}}', 1)


GOOD = {"cert": "server.crt", "key": "server.key"}
BAD_SETTINGS = [
    ({"cert": "server.crt"}, "half set up"),
    ({"key": "server.key"}, "half set up"),
    ({"client_ca": "ca.crt"}, "half set up"),
    (GOOD | {"cert": "missing"}, "No such file"),
    (GOOD | {"client_ca": "missing"}, "web.tls_client_ca_file"),
    (GOOD | {"client_ca": "empty"}, "expected PEM"),
    (GOOD | {"key": "client.key"}, "does not belong to the certificate"),
    (GOOD | {"key": "locked.key"}, "without a passphrase"),
]


def refusal(sandbox, config, uid=0):
    sandbox.write("/run/config.yaml", yaml.safe_dump(config))
    options = ("--config=/run/config.yaml", f"--web.listen-address=127.0.0.1:{free_port()}")
    done = sandbox.run("shmguard", "run", "--path=/dev/shm", *options, check=False, uid=uid)
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    return done.stderr


def test_a_half_or_broken_setting_stops_the_start(sandbox, files):
    for names, words in BAD_SETTINGS:
        assert words in refusal(sandbox, settings(files, **names)), names
    files.chmod(0o755)
    (files / "server.key").chmod(0o600)
    assert "Permission denied" in refusal(sandbox, settings(files, **GOOD), uid=ALICE)


def test_a_reload_renews_the_certificate_and_keeps_the_old_one_if_the_new_is_bad(sandbox, files):
    daemon = TlsDaemon(sandbox, files, client_ca="ca.crt")

    def reload(words, times):
        daemon.process.signal(signal.SIGHUP)
        wait_for(lambda: daemon.output.count(words) == times, what=lambda: daemon.output)

    shutil.copy(files / "renewed.crt", files / "server.crt")
    reload("was not reloaded", 1)
    assert daemon.common_name() == "server"

    shutil.copy(files / "renewed.key", files / "server.key")
    daemon.write_config(settings(files, **GOOD, client_ca="other-ca.crt"))
    reload("was reloaded", 1)
    assert daemon.common_name() == "renewed"
    assert (daemon.get("/")[0], daemon.get("/", "stranger")[0]) == (None, 200)

    daemon.write_config(settings(files, cert="server.crt"))
    reload("was not reloaded", 2)
    assert in_plain(daemon, "/") == daemon.get("/", None) == (None, "")


@pytest.mark.parametrize("tls", [False, True])
def test_idle_connections_do_not_block_a_scrape(sandbox, files, tls):
    daemon = TlsDaemon(sandbox, files, client_ca="ca.crt") if tls else Daemon(sandbox)
    # From the scraper's own address first, and then from enough others to fill the server.
    for addresses, limit in (([1], WebServer.most_per_peer), (range(2, 14), WebServer.most)):
        with contextlib.ExitStack() as stack:
            idle = select.poll()
            count = 0
            for address in addresses:
                for _ in range(WebServer.most_per_peer + 4):
                    source = f"127.0.0.{address}", 0
                    client = socket.create_connection(("127.0.0.1", daemon.port), 30, source)
                    idle.register(stack.enter_context(client), select.POLLIN)
                    count += 1
            status, _ = daemon.get("/metrics") if tls else in_plain(daemon, "/metrics")
            assert status == 200
            hung_up = len(idle.poll(0))
            assert 0 < count - hung_up < limit
