"""Whether files may have changed."""

import pytest

from shmguard.linux import libc
from shmguard.linux.changes import Changes


def test_each_step_towards_a_missing_file_is_news_and_a_reading_is_none(tmp_path):
    changes, directory = Changes(), tmp_path / "systemd/logind.conf.d"
    file = directory / "site.conf"
    steps = directory.parent.mkdir, directory.mkdir, file.touch, lambda: file.write_text("x")
    for step in (*steps, file.unlink, directory.rmdir):
        changes.watch([str(directory)])
        list(tmp_path.rglob("*"))
        assert not changes.has_news()
        step()
        assert changes.has_news()


@pytest.mark.parametrize("refused", ["inotify_init1", "inotify_add_watch"])
def test_with_no_inotify_left_anything_may_have_changed(tmp_path, monkeypatch, refused):
    def call(name, *arguments, real=libc.call):
        if name == refused:
            raise OSError("none is left")
        return real(name, *arguments)

    monkeypatch.setattr(libc, "call", call)
    changes = Changes()
    changes.watch([str(tmp_path / "file")])
    assert changes.has_news()
