"""Which files with a library's name are its segments, and which are somebody's data."""

from types import SimpleNamespace

import pytest

from shmguard.config import Config
from shmguard.model.records import Ending, Origin
from shmguard.policy.origin import origin

FAMILIES = Config().families
DEEPSPEED = "deepspeed_allreduce_buffer_1500_127.0.0.1_29500_0"


def judged(name, *, uid=1500, mode=0o600, mapped=True, normal_end=False):
    family = FAMILIES.match(name)
    life = SimpleNamespace(mapped=mapped, ending=Ending(normal=normal_end))
    stamp, entry = SimpleNamespace(uid=uid, mode=mode), SimpleNamespace(maker=None, life=life)
    return origin(family, FAMILIES.signs.get(family.name), name, stamp, entry)


@pytest.mark.parametrize("name", [DEEPSPEED, "sglang_loads_5f2a00019c3e_0123abcd.shm"])
def test_what_nobody_removes_is_a_leftover_after_a_normal_end_too(name):
    assert judged(name, normal_end=True) is Origin.LIBRARY


@pytest.mark.parametrize(
    "name", [DEEPSPEED, "multi_tokenizer_args_48", "nvidia_dali_Xy12Ab", "48:1500:0"]
)
def test_a_private_librarys_name_on_a_file_that_others_can_read_is_data(name):
    assert judged(name) is Origin.LIBRARY
    assert judged(name, mode=0o644) is Origin.DATA


@pytest.mark.parametrize(
    ("name", "uid", "mode"),
    [
        ("hip_48_0", 1500, 0o755),
        ("mps_shm_0", 1500, 0o755),
        ("nvidia_dali_output", 1500, 0o600),
        ("12:0:45", 0, 0o600),
    ],
)
def test_a_name_that_a_person_might_choose_needs_a_mapping_and_a_failure(name, uid, mode):
    assert judged(name, uid=uid, mode=mode) is Origin.LIBRARY
    assert judged(name, uid=uid, mode=mode, mapped=False) is Origin.DATA
    assert judged(name, uid=uid, mode=mode, normal_end=True) is Origin.DATA


@pytest.mark.parametrize(("name", "uid"), [("12:30:45", 30), ("640:480:3", 1500)])
def test_three_numbers_are_data_unless_the_second_is_the_owners_uid(name, uid):
    assert judged(name, uid=uid) is Origin.DATA
