"""A running shmguard as a test sees it: in the foreground of a sandbox, or as a node's unit."""

import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path

import yaml

from shmguard.commands.client import Client
from support import metrics
from support.cache import SOURCE, SYSTEM_PYTHON
from support.host import FIND_SHMGUARD, SOURCES, free_port, launcher
from support.waiting import TIMEOUT_SECONDS, wait_for


def as_yaml(config):
    return config if isinstance(config, str) else yaml.safe_dump(config)


class Shmguard:
    """A subclass supplies `host`, `port`, `incidents`, `output` and `_cli_options`."""

    program = "shmguard"

    def get(self, path):
        return self.host.get(self.port, path)

    def exposition(self):
        status, body = self.get("/metrics")
        assert status == 200, self.output
        return body

    def metric(self, name, /, **labels):
        """The sum of the series that have these labels, or None if there is no such series."""
        return metrics.total(self.exposition(), name, labels)

    def wait_for_incident(self, kind, where=None, *, timeout=TIMEOUT_SECONDS):
        """The first incident of a kind for which where(incident) holds."""
        return wait_for(
            lambda: next(filter(where, self.incidents(kind)), None),
            timeout,
            what=lambda: f"an incident {kind}. The daemon wrote:\n{self.output[-6000:]}",
        )

    def cli(self, *arguments, check=False, **options):
        """Run a command against this daemon, with the options of `Host.run`."""
        return self.host.run(self.program, *arguments, *self._cli_options, check=check, **options)

    def cli_json(self, *arguments, check=True, **options):
        return json.loads(self.cli(*arguments, "--json", check=check, **options).stdout)

    def status(self):
        return self.cli_json("status")


def altered(sandbox, code):
    """A `program` that runs `code` with the installed shmguard on its path."""
    program_file = sandbox.scratch / "altered-shmguard"
    program_file.write_text(f"#!{SYSTEM_PYTHON}\n{FIND_SHMGUARD}{code}")
    program_file.chmod(0o755)
    return str(program_file)


class Daemon(Shmguard):
    """`shmguard run` in a Sandbox, or on a Node that has it. With path=None it finds mounts."""

    def __init__(
        self,
        sandbox,
        *,
        backend=None,
        config=None,
        path="/dev/shm",
        uid=0,
        extra=(),
        program="shmguard",
    ):
        self.program = program
        self.host, self.port, self._uid = sandbox, free_port(), uid
        directory = Path(tempfile.mkdtemp(dir=sandbox.scratch))
        directory.chmod(0o755)
        os.chown(directory, uid, uid)
        self.socket, self.state_dir = directory / "socket", directory / "state"
        self.config_file = directory / "config.yaml"
        self._cli_options = ["--socket", self.socket]
        if config is not None:
            self.write_config(config)
            self._cli_options += ["--config", self.config_file]
        self._arguments = [
            *(["--path", path] if path else []),
            *(["--backend", backend] if backend else []),
            *("--state-dir", self.state_dir, "--log-format", "json"),
            *("--web.listen-address", f"127.0.0.1:{self.port}", *extra),
        ]
        self.start()
        sandbox.before_close.append(lambda: print(f"shmguard wrote:\n{self.output[-20000:]}"))

    def write_config(self, config):
        self.config_file.write_text(as_yaml(config))
        self.config_file.chmod(0o644)

    def reload(self, config):
        self.write_config(config)
        self.host.run(self.program, "reload", "--socket", self.socket)

    def status(self):
        """From a census taken now, and with no command to start."""
        return self._ask("status")[0]

    def segments(self):
        """What root's `ls --json` prints, got in the same way."""
        return self._ask("ls")[1:]

    def _ask(self, op):
        return list(Client(self.socket).stream(op, 2 * TIMEOUT_SECONDS, wait=TIMEOUT_SECONDS))

    def start(self):
        """Also starts it again after `stop` or `kill`, with the same state and a new output."""
        command = (self.program, "run", *self._arguments, *self._cli_options)
        self.process = self.host.spawn(*command, uid=self._uid, cgroup="shmguard")
        wait_for(
            lambda: self.get("/healthz")[0] == 200 or not self.process.running,
            what=lambda: f"/healthz. The daemon wrote:\n{self.output}",
        )
        assert self.process.running, f"the daemon exited:\n{self.output}"

    def stop(self):
        return self.process.stop()

    def kill(self):
        return self.process.kill()

    @property
    def output(self):
        return self.process.output

    def records(self):
        whole_lines = self.process.stdout.split("\n")[:-1]
        return [json.loads(line) for line in whole_lines]

    def incidents(self, kind=None):
        found = [record for record in self.records() if record["event"] == "incident"]
        return [incident for incident in found if kind in (None, incident["kind"])]

    def logs(self):
        return [record for record in self.records() if record["event"] == "log"]


class Service(Shmguard):
    """The checkout's code and unit files, installed on a Node. Incidents are journal entries."""

    port = 10077
    _cli_options = ()

    def __init__(self, node):
        self.host = node

    def install(self, config=None):
        """Without a config it gets the packaged one, which guards."""
        node = self.host
        code = node.path("/usr/lib/python3/dist-packages/shmguard")
        shutil.copytree(SOURCE / "daemon/shmguard", code, dirs_exist_ok=True)
        node.write("/usr/bin/shmguard", launcher(), mode=0o755)
        self.write_config((SOURCE / "config/config.yaml").read_text() if config is None else config)
        node.sh(f"""
            cd {SOURCES}/systemd
            install -m 644 *.service /usr/lib/systemd/system/
            install -m 644 shmguard.tmpfiles /usr/lib/tmpfiles.d/shmguard.conf
            install -m 644 shmguard.catalog /usr/lib/systemd/catalog/
            systemd-tmpfiles --create shmguard.conf
            journalctl --update-catalog
        """)
        node.before_close.append(lambda: print(f"shmguard's journal:\n{self.output[-20000:]}"))

    def write_config(self, config):
        self.host.write("/etc/shmguard/config.yaml", as_yaml(config))

    def systemctl(self, *arguments):
        done = self.host.run("systemctl", *arguments, "shmguard.service", check=False)
        assert done.returncode == 0, done.stderr + self.output
        return done.stdout

    def start(self):
        self.systemctl("start")

    def stop(self):
        self.systemctl("stop")

    @property
    def pid(self):
        return int(self.host.unit_property("shmguard.service", "MainPID"))

    @property
    def outer_pid(self):
        """As the test sees it. The unit may also hold a child of the daemon's."""
        inner = f"\t{self.pid}\nNSpgid"
        for pid in self.host.pids("system.slice/shmguard.service"):
            with contextlib.suppress(OSError):
                if inner in Path(f"/proc/{pid}/status").read_text():
                    return pid
        raise LookupError("the service does not run")

    @property
    def output(self):
        return self.host.run("journalctl", "--all", "--unit=shmguard.service").stdout

    def incidents(self, kind=None):
        entries = self.host.journal("--unit=shmguard.service")
        found = [entry for entry in entries if "SHMGUARD_KIND" in entry]
        return [entry for entry in found if kind in (None, entry["SHMGUARD_KIND"])]
