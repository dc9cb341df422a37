"""After a rollback, the last release's own code reads what this one has left in /run and /var."""

import json
import re
import subprocess
import sys

from shmguard import config
from shmguard.config import accepted
from shmguard.config.writing import as_word, to_json
from shmguard.model.label import Label
from shmguard.model.records import Process, Workload
from shmguard.watch import creators
from support import manual
from support.cache import CHECKOUT
from support.package import MANUAL
from support.releases import RELEASES
from support.revision import files_of


def in_last_release(code, *arguments):
    source = {"PYTHONPATH": str(files_of(RELEASES[-1]) / "daemon")}
    prologue = "import json, pathlib, sys; path = pathlib.Path(sys.argv[1])\n"
    command = [sys.executable, "-Bc", prologue + code, *arguments]
    return json.loads(subprocess.check_output(command, env=source))


def test_who_made_each_segment(tmp_path):
    path = tmp_path / creators.FILE_NAME
    pod = Workload("pod:1", 7, "kubernetes", Label("ml/a"), 0, "c1", cgroup="kubepods/pod1")
    path.write_text("".join(creators.dump([], {5: Process(9, workload=pod), 6: Process(10)})))
    code = """
from shmguard.watch import creators
made = creators.load(path).sysv.values()
print(json.dumps([[one.pid, one.workload and one.workload.container] for one in made]))"""
    assert in_last_release(code, path) == [[9, "c1"], [10, None]]
    assert creators.load(path).sysv[5].workload.cgroup == "kubepods/pod1"


def test_the_accepted_settings(tmp_path):
    settings = config.parse(b"{guard.mode: protect, leaks.keep: [data]}", config.DEFAULT_FILE)
    accepted.path(tmp_path, None).write_text(accepted.content(settings, None))
    code = """
from shmguard.config import accepted
saved = accepted.load(path, None)
print(json.dumps(saved and [saved.guard_mode, saved.leak_keep]))"""
    assert in_last_release(code, tmp_path) == ["protect", ["data"]]


def test_the_manual_lists_each_setting_that_it_would_refuse():
    known = in_last_release(
        "from shmguard import config; print(json.dumps([*config.SETTINGS]))", ""
    )
    listed = re.search(r"(?s)does not know, or it will not start:(.*?)\.\n", MANUAL.read_text())[1]
    assert set(manual.code(listed)) == config.SETTINGS.keys() - known


def test_the_manual_sets_each_default_that_has_changed():
    code = (
        "from shmguard import config; from shmguard.config.writing import to_json\n"
        "print(json.dumps(to_json(config.Config())))"
    )
    old, new = in_last_release(code, ""), json.loads(json.dumps(to_json(config.Config())))
    section = MANUAL.read_text().partition("## Roll back")[2]
    for key in (key for key in old.keys() & new.keys() if old[key] != new[key]):
        assert f"Set `{key}: {as_word(config.Config(), key)}`" in section


def test_the_changelog_maps_each_alert_that_is_gone():
    def alerts(root):
        return set(re.findall(r"- alert: (\w+)", (root / "config/alerts.yaml").read_text()))

    rows = manual.table("../CHANGELOG.md", "Alerts")
    old, new = ({name for row in rows for name in manual.code(row[n])} for n in (0, 1))
    assert old == alerts(files_of(RELEASES[-1])) - alerts(CHECKOUT)
    assert new <= alerts(CHECKOUT)
