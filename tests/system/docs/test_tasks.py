"""The manual's everyday tasks, typed as they stand."""

import csv
import re
from datetime import UTC, datetime, timedelta

from support.account import needs_endings, wait_for_counts
from support.cache import CHECKOUT, checkout_settings
from support.host import ALICE
from support.manual import examples
from support.puppet import MIB, Puppet, slurm
from support.reaping import names, orphans
from support.waiting import wait_for

README = (CHECKOUT / "README.md").read_text()
OVERFILL = "write(map_only(hold('bigger', 99 * MIB, sparse=True)), 99 * MIB)"


def typed(node, commands, **options):
    return node.sh(f'sudo() {{ "$@"; }}\n{commands}', **options).stdout


def ended_job(shmguard, *lines):
    job = Puppet(shmguard.host, *lines, cgroup=slurm(4211))
    wait_for(lambda: {one["workload"] for one in shmguard.cli_json("ls")} == {"slurm:4211"})
    job.kill()


def test_the_readme_starts_the_daemon_and_asks_it(make_sandbox):
    box = make_sandbox(pid_namespace=True)
    start, ask = re.search(r"(?s)```sh\n(.*?)```", README)[1].splitlines()
    env = checkout_settings() | {"HOME": box.scratch}
    env |= {"ARGS": "--web.listen-address 127.0.0.1:0"}  # the sandbox has this machine's ports
    daemon = box.spawn("sh", "-c", f"cd {CHECKOUT}; {start}", env=env)
    wait_for(lambda: "Metrics: " in daemon.output, 300, what=lambda: daemon.output)
    assert "/dev/shm" in box.sh(f"cd {CHECKOUT}; {ask}", env=env).stdout
    assert '"daemon": true' in box.sh(f"cd {CHECKOUT}; {ask.split('#')[0]} --json", env=env).stdout


def test_a_protected_file_outlasts_the_freeing_of_its_job(node):
    shmguard = node.install_shmguard()
    node.run("mkdir", "/etc/shmguard/config.d")
    made = ("imagenet/train", "models/llama", "scratch/a", "nccl-Ab3xYz")
    ended_job(shmguard, *(f"leave('{name}')" for name in made))
    (protect,) = examples("changes.md", "Protect a file", "sh")
    typed(node, protect)
    typed(node, protect.replace("imagenet", "models/*"))
    leftovers, data = examples("changes.md", "Free an ended job's data", "sh")

    wait_for(lambda: orphans(shmguard, "--now") == {"nccl-Ab3xYz"})
    typed(node, leftovers)
    assert names(node) == {"imagenet", "models", "scratch"}
    typed(node, data)
    assert names(node) == {"imagenet", "models"}


@needs_endings
def test_a_job_that_died_is_explained_gets_a_size_and_is_in_last_months_report(node):
    node.run("mount", "-o", "remount,size=32m", "/dev/shm")
    shmguard = node.install_shmguard()
    job = Puppet(node, "hold('small')", cgroup=slurm(4211))
    wait_for(lambda: [one["workload"] for one in shmguard.cli_json("ls")] == ["slurm:4211"])
    job.do("fd = hold('big', 31 * MIB)")
    shmguard.wait_for_incident("space_low", lambda one: one["PRIORITY"] == "2")
    job.begin(OVERFILL)
    job.process.wait()
    wait_for_counts(shmguard, lost=1)

    node.write(f"{node.scratch}/slurm-4211.out", "Bus error (core dumped)\n")
    for command in examples("my-job-died.md", "2. Ask", "sh")[0].splitlines():
        assert "full" in typed(node, f"cd {node.scratch}; {command}", uid=ALICE), command

    advice = typed(node, *examples("sizing.md", "Choose a size", "sh"))
    assert re.search(r"(?s)RECOMMENDED.*SLURM.*>=.*1\.0 GiB.*--mem", advice)
    typed(node, *examples("sizing.md", "Resize the node's mount", "sh"))
    assert int(node.sh("df -B1M --output=size /dev/shm").stdout.split()[1]) * MIB == 64 << 30

    command, *shown = re.search(r"(?s)```console\n\$ (.*?)```", README)[1].splitlines()
    rows = re.findall(r"(?m)^[A-Z]\w+ {2,}", "\n".join(shown))
    assert re.findall(r"(?m)^[A-Z]\w+ {2,}", typed(node, command)) == rows

    last_month, fleet = examples("sizing.md", "What shared memory cost", "sh")
    assert re.search(r"Lost +0 jobs", typed(node, last_month))
    shmguard.stop()
    second = (datetime.now(UTC).replace(day=1) - timedelta(days=1)).replace(day=2)
    history = "sqlite3.connect('/var/lib/shmguard/history.db', isolation_level=None)"
    move = f"UPDATE outcomes SET time = {second.timestamp()}"
    node.run("python3", "-c", f"import sqlite3; {history}.execute('{move}')")
    shmguard.start()
    assert re.search(r"Lost +1 job", typed(node, last_month))
    ssh = 'ssh() { node=$1; shift; "$@" | sed "2s/^[^,]*/$node/"; }'  # the one node answers for all
    rows = csv.DictReader(typed(node, f"{ssh}\n{fleet}").splitlines())
    assert [row["lost_jobs"] for row in rows] == ["1", "1"]
