"""Each command that shmguard suggests changes no more than its fault needs."""

import re
import shlex
from dataclasses import replace

import pytest
from click.testing import CliRunner

from shmguard.cli import shmguard
from shmguard.config import Config
from shmguard.model.records import HOST, Mount, MountFacts, Space, Workload
from shmguard.policy import advice, fitness, mounts
from shmguard.watch.named import checked_paths
from support.cache import CHECKOUT

PRIVATE = Mount((1, 1, 1), "/dev/shm", "pid:7", ())


def test_no_text_suggests_applying_every_repair():
    patterns = ("README.md", "docs/*.md", "config/*", "daemon/**/*.py", "daemon/**/*.yaml")
    broad = {
        file.name
        for pattern in patterns
        for file in CHECKOUT.glob(pattern)
        for command in re.findall(r"shmguard fix[^`\n]*--apply", file.read_text())
        if "--only" not in command
    }
    assert not broad


def test_advice_for_a_private_mount_has_no_command_that_would_hit_the_hosts():
    facts = MountFacts("/dev/shm", PRIVATE, 0o755, read_only=True, filesystem="ramfs")
    texts = [one.advice for one in mounts.bad_mounts([facts], Config()).values()]
    texts += [one["advice"] for one in fitness.need(PRIVATE, Space(1, 1, 1, 1), 2, None)]
    texts.append(advice.more_inodes(PRIVATE, 10))
    assert len(texts) == 5
    assert not [text for text in texts if "sudo" in text or "remount" in text]


def test_an_odd_path_stays_one_word_and_is_no_option(tmp_path, monkeypatch):
    name = "--apply it's $(x)"
    (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path)
    (path,) = checked_paths([name])
    mount = Mount((1, 1, 1), path, HOST, ())
    for command in (advice.resize(mount, 1), advice.reap(mount, [7]), advice.more_inodes(mount, 1)):
        assert str(tmp_path / name) in shlex.split(command)


@pytest.mark.parametrize(
    "options", ["--only size", "--only mode --size 1G", "--only removeipc --path /dev/shm"]
)
def test_fix_refuses_options_that_contradict_each_other(options):
    result = CliRunner().invoke(shmguard, ["fix", *options.split()])
    assert (result.exit_code, "Error: --only" in result.output) == (2, True)


@pytest.mark.parametrize(
    ("runtime", "raised"),
    [
        ("kubernetes", "resources.limits.memory to 1224Mi"),
        ("docker", "--shm-size=1g --memory=1224m"),
        ("quadlet", "PodmanArgs=--shm-size=1g --memory=1224m"),
        ("ecs", "Size to 1024 in the task definition. Also set the container's memory to 1224 "),
        ("slurm", "--mem=1224M"),
        ("systemd", "MemoryMax=1224M"),
    ],
)
def test_a_memory_limit_is_raised_with_the_size_only_where_it_would_bind(runtime, raised):
    def resize(limit):
        workload = Workload("job", runtime=runtime)
        return advice.resize(replace(PRIVATE, workload=workload, memory_limit=limit), 1)

    assert raised in resize(200 * 2**20)
    assert resize(16 * 2**30) == resize(None)
    assert "memory limit" not in resize(None)


@pytest.mark.parametrize("runtime", ["slurm", "pbs", "systemd", None])
def test_a_container_inside_another_workload_is_told_its_own_flag(runtime):
    mount = replace(PRIVATE, workload=Workload("job", runtime=runtime))
    assert "--shm-size=1g" in advice.resize(replace(mount, source="shm"), 1)
    assert "--shm-size" not in advice.resize(replace(mount, source="tmpfs"), 1)


def test_a_limit_on_the_unit_around_a_container_is_raised_there():
    workload, unit = Workload("job", runtime="quadlet"), "/system.slice/train.service"
    mount = replace(PRIVATE, workload=workload, memory_limit=2**30, limited=unit)
    assert "MemoryMax=2048M" in advice.resize(mount, 1)
    assert "MemoryMax=2048M" in advice.more_memory(workload, unit, 2**30, 1)


def test_no_text_suggests_linger_without_a_user():
    for pattern in ("README.md", "docs/*.md", "daemon/**/*.py", "daemon/**/*.yaml"):
        for file in CHECKOUT.glob(pattern):
            assert "enable-linger`" not in file.read_text(), file
