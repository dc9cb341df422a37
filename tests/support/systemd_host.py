"""What a Node and a VirtualMachine share: systemd's jobs, logins and journal."""

import itertools
import json
import shlex

from support.host import Host
from support.process import Running
from support.waiting import TIMEOUT_SECONDS, wait_for

LOGIND = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")


class Job(Running):
    """A command in a transient service of the node."""

    def __init__(self, node, unit, log):
        self._node, self._log, self.unit = node, log, unit
        self.workload = f"unit:{unit}"
        self.pid = int(node.unit_property(unit, "MainPID"))

    @property
    def output(self):
        return self._node.path(self._log).read_text(errors="replace")

    @property
    def running(self):
        node = self._node
        return node.surely_runs(self.pid) or node.unit_property(self.unit, "MainPID") != "0"

    @property
    def returncode(self):
        """The exit status, or the number of the signal that ended it."""
        return None if self.running else int(self._node.unit_property(self.unit, "ExecMainStatus"))

    def wait_for_output(self, text, timeout=None):
        super().wait_for_output(text, timeout or self._node.patience)

    def wait(self, timeout=None):
        return super().wait(timeout or self._node.patience)

    def stop(self):
        self._node.run("systemctl", "stop", self.unit)

    def kill(self):
        """SIGKILL for all its processes."""
        self._node.run("systemctl", "kill", "--signal=KILL", self.unit)
        return self.wait()


class SystemdHost(Host):
    patience = TIMEOUT_SECONDS
    poll_interval = None

    def __init__(self):
        self._numbers = itertools.count(1)
        super().__init__()

    def wait_for(self, condition, what=None, timeout=None):
        """`waiting.wait_for`, at the pace of this host."""
        return wait_for(condition, timeout or self.patience, what=what, interval=self.poll_interval)

    def surely_runs(self, pid):
        """True only where that can be told without a command."""
        return False

    def start_job(self, *command, uid, name=None, properties=()):
        """Start a command outside any login, as Slurm does."""
        unit = f"{name or f'job{next(self._numbers)}'}.service"
        log = self.scratch / f"{unit}.{next(self._numbers)}.log"
        settings = ("Type=exec", f"StandardOutput=append:{log}", *properties)
        options = [f"--unit={unit}", f"--uid={uid}", *(f"--property={one}" for one in settings)]
        # systemd would expand a dollar sign.
        words = [str(word).replace("$", "$$") for word in command]
        # The log is made first, because with Type=simple the start returns before systemd opens it.
        with_log = "sh", "-c", ': > "$0"; exec "$@"', str(log)
        self.run(*with_log, "systemd-run", "--quiet", *options, "--", *words)
        return Job(self, unit, log)

    def log_in(self, uid, *command):
        """Open a login session that lasts until `log_out`, or until the command ends."""
        script = f"echo logged in; exec {shlex.join(map(str, command or ('sleep', 'infinity')))}"
        # With Type=exec the start would never finish: PAM's helper keeps systemd's pipe open.
        properties = ["PAMName=login", "Type=simple"]
        # As sshd's. Without a terminal it would be a background session, which logind does not log.
        properties.append("Environment=XDG_SESSION_CLASS=user XDG_SESSION_TYPE=tty")
        session = self.start_job("sh", "-c", script, uid=uid, properties=properties)
        session.wait_for_output("logged in")
        session.uid = uid
        return session

    def log_out(self, session, *, wait=True):
        """With `wait`, return once logind has removed the user, and so has done any purge.

        Pass wait=False for a user who lingers or has another session.
        """
        assert self.logind_knows(session.uid), "logind never saw this login"
        session.stop()
        if wait:
            self.wait_for(lambda: not self.logind_knows(session.uid), "logind to remove the user")

    def log_in_and_out(self, uid, *, wait=True):
        self.log_out(self.log_in(uid), wait=wait)

    def logind_knows(self, uid):
        # logind deletes this file just after the purge.
        return self.path(f"/run/systemd/users/{uid}").exists()

    def remove_ipc(self):
        """The value that the running logind uses."""
        reply = self.run("busctl", "--json=short", "get-property", *LOGIND, "RemoveIPC")
        return json.loads(reply.stdout)["data"]

    def reload_logind(self):
        self.run("systemctl", "kill", "--kill-who=main", "--signal=HUP", "systemd-logind")

    def set_remove_ipc(self, value):
        """Set it as an administrator would, and wait until logind has taken it."""
        text = f"[Login]\nRemoveIPC={'yes' if value else 'no'}\n"
        self.write("/etc/systemd/logind.conf.d/50-site.conf", text)
        self.reload_logind()
        self.wait_for(lambda: self.remove_ipc() == value, f"RemoveIPC to become {value}")

    def unit_property(self, unit, name):
        return self.run("systemctl", "show", "--value", f"--property={name}", unit).stdout.strip()

    def journal(self, *arguments):
        """The entries that journalctl gives for these arguments."""
        text = self.run("journalctl", "--quiet", "--all", "--output=json", *arguments).stdout
        return [json.loads(line) for line in text.split("\n") if line]
