import itertools
import os
import time

from shmguard.act import sweep
from shmguard.linux import tree
from shmguard.model.records import HOST, Mount


def test_the_walk_at_a_logout_ends_in_time_and_lists_no_tree_in_part(tmp_path, monkeypatch, caplog):
    for directory, name in itertools.product("abc", "123"):
        (tmp_path / directory).mkdir(exist_ok=True)
        (tmp_path / directory / name).touch()
    route = "/", str(tmp_path)
    mount = Mount(tree.identify_at(*route), str(tmp_path), HOST, (route,))
    arguments = os.getuid(), time.time() + 1, mount
    assert len(sweep.list_for(*arguments).files) == 12

    with monkeypatch.context() as patch:  # time runs out in the second tree
        patch.setattr("shmguard.clock.now", itertools.count(step=sweep.LIST_SECONDS / 6.5).__next__)
        listed = sweep.list_for(*arguments).files
    assert len(listed) == 4
    assert len({name[0] for name in listed}) == 1
    assert "will not be swept" in caplog.text
