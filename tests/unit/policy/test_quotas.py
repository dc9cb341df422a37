"""Users' quotas. No test kernel has them on tmpfs, so the kernel's answers are made up."""

import ctypes
import errno
import os
from types import SimpleNamespace as Fake

import pytest

from shmguard.config import Config
from shmguard.linux import quotas, tree
from shmguard.model.census import UserQuota
from shmguard.model.records import HOST, Mount, Space
from shmguard.policy import fitness
from shmguard.policy import space as rules

GIB = 2**30
NODE = Mount((1, 1, 1), "/dev/shm", HOST, ())


def problems(used_gib, others_gib=0, active=()):
    space = Space(125 * GIB, (used_gib + others_gib) * GIB, 0, 0)
    both = [UserQuota(1500, 100 * GIB, used_gib * GIB), UserQuota(1501, 100 * GIB, 0)]
    counted = Fake(mount=NODE, space=space, summary=[], quotas=both)
    return list(rules.quotas(Fake(mounts={1: counted}), Config(), active).values())


def test_only_the_user_who_is_near_their_quota_is_warned():
    assert problems(79) == []
    (warning,) = problems(80)
    assert (warning.kind, warning.cause, warning.uid) == ("space_low", "quota", 1500)
    assert warning.figures == {"limit_bytes": 100 * GIB, "room_bytes": 20 * GIB}
    assert "--size 200G" in warning.advice
    assert warning.summary is None  # no other user is told
    assert [one.severity for one in problems(100)] == ["warning"]


def test_it_does_not_flap_and_leaves_a_fuller_mount_to_its_own_rule():
    active = problems(80)
    assert (len(problems(77, active=active)), problems(74, active=active)) == (1, [])
    assert problems(80, others_gib=30) == []


def test_need_counts_what_is_left_of_the_quota():
    space, own = Space(10 * GIB, 5 * GIB, 0, 0), UserQuota(1500, 8 * GIB, 5 * GIB)
    assert list(fitness.need_within_quota(NODE, space, 3 * GIB, own)) == []
    (finding,) = fitness.need_within_quota(NODE, space, 4 * GIB, own)
    assert finding["severity"] == "critical"
    assert "--size 12G" in finding["advice"]


def test_the_kernels_answer_has_limits_in_blocks_and_usage_in_bytes():
    def if_dqblk(hard):
        return bytes((ctypes.c_uint64 * 9)(hard, 7, 4096, 0, 0, 1, 0, 0, 0x3F))

    assert quotas.parse(5, if_dqblk(8)) == UserQuota(5, 8192, 4096)
    assert quotas.parse(5, if_dqblk(0)) is None


@pytest.fixture
def mount(tmp_path):
    return Mount(tree.identify_at("/", str(tmp_path)), str(tmp_path), HOST, (("/", str(tmp_path)),))


def test_a_filesystem_without_quotas_is_asked_once(mount, monkeypatch):
    calls, real = [], quotas._quotactl_fd
    monkeypatch.setattr(quotas, "_quotactl_fd", lambda *given: calls.append(given) or real(*given))
    assert [quotas.read(mount, [1500, 1501]) for _ in range(3)] == 3 * [([], [])]
    assert len(calls) == 1


@pytest.mark.parametrize("has_quotas", [True, False])
def test_a_refused_call_is_a_blind_spot_only_where_there_are_quotas(mount, monkeypatch, has_quotas):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    device = f"{os.major(mount.device)}:{os.minor(mount.device)}"
    line = f"30 25 {device} / /dev/shm rw - tmpfs tmpfs rw{',usrquota' * has_quotas}\n"
    monkeypatch.setattr(quotas, "_quotactl_fd", refuse)
    monkeypatch.setattr(quotas, "procfs", Fake(read=lambda _: line))
    assert bool(quotas.read(mount, [1500])[1]) == has_quotas
