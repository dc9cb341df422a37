import json
import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from shmguard import config
from shmguard.cli import shmguard
from shmguard.config import Config, accepted, writing
from shmguard.errors import ShmguardError
from shmguard.paths import DATA_DIR
from shmguard.service.settings import ConfigFile
from support.cache import CHECKOUT


@pytest.fixture
def etc(tmp_path, monkeypatch):
    """Writes files into what stands for /etc/shmguard, which is also the current directory."""
    (tmp_path / "config.d").mkdir()
    monkeypatch.setattr(config, "DEFAULT_FILE", tmp_path / "config.yaml")
    monkeypatch.chdir(tmp_path)

    def write(main=None, drop_ins=()):
        if main is not None:
            config.DEFAULT_FILE.write_text(main)
        for name, content in dict(drop_ins).items():
            (tmp_path / "config.d" / name).write_text(content)

    return write


def run(*arguments):
    return CliRunner().invoke(shmguard, ["config", *arguments])


def said(result):
    return result.output + str(result.exception)


def test_later_names_win_key_by_key(etc):
    etc(
        "guard: {mode: protect, sweep_after: 1m}\nleaks: {min_age: 1s}",
        {
            "9-last.YML": "guard.sweep_after: 4m",
            "20-b.yaml": "\ufeffGuard:\r\n  sweep_after: 3m\r\nleaks:\r\n",
            "10-a.yaml": "guard: {sweep_after: 2m}\ncensus.interval: 5s",
            "30-empty.yaml": "",
        },
    )
    expected = Config(guard_mode="protect", sweep_after=240, leak_min_age=1, census_interval=5)
    assert config.load(None) == config.load(config.DEFAULT_FILE) == expected


def test_lists_add_up_and_a_family_is_replaced_by_its_name(etc):
    etc(
        "leaks.keep: [a, b]\nfamilies: [{name: x, pattern: old}, {name: y, pattern: y}]",
        {
            "1.yaml": "leaks.keep: [b, c]\nfamilies: [{name: x, pattern: new}]",
            "2.yaml": "leaks.keep: []",
        },
    )
    loaded = config.load(None)
    assert loaded.leak_keep == ("a", "b", "c")
    assert {one.name: one.pattern.pattern for one in loaded.site_families} == {"x": "new", "y": "y"}


def test_leftovers_are_not_read_and_the_command_names_them(etc):
    shown = ["a.yaml~", "#a.yaml#", "a.yaml.bak", "a.yaml.dpkg-old", "a.yaml.rpmnew", "a.conf"]
    hidden = [".a.yaml.swp", "._a.yaml", ".ansible_tmpx1a.yaml"]
    etc("", dict.fromkeys(shown + hidden, "[broken"))
    os.symlink("root@gpu01.1234", "config.d/.#a.yaml")
    assert config.load(None) == Config()
    done = run()
    assert done.exit_code == 0
    named = [line.split()[1] for line in done.stderr.splitlines()]
    assert list(map(os.path.basename, named)) == sorted(shown)


def test_a_config_maps_links_are_followed_anew_each_time(tmp_path):
    def publish(version, content):  # as the kubelet does
        (tmp_path / version / "config.d").mkdir(parents=True)
        (tmp_path / version / "config.yaml").write_text("guard.mode: protect")
        (tmp_path / version / "config.d/site.yaml").write_text(content)
        (tmp_path / "..data_tmp").symlink_to(version)
        (tmp_path / "..data_tmp").rename(tmp_path / "..data")

    for name in ("config.yaml", "config.d"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    for seconds in (1, 2):
        publish(f"..2026_{seconds}", f"census.interval: {seconds}s")
        loaded = config.load(tmp_path / "config.yaml")
        assert loaded == Config(guard_mode="protect", census_interval=seconds)
        assert loaded.draws_on(tmp_path / "config.d/site.yaml")


def keep(prefix):
    return f"leaks.keep: {[f'{prefix}{n}' for n in range(501)]}"


@pytest.mark.parametrize(
    ("main", "drop_in", "words"),
    [
        ("", "\nguard.moed: protect", r"a.yaml, line 2: unknown key .* did you mean guard\.mode\?"),
        ("", "guard.mode:", "a.yaml, line 1: guard.mode: expected observe or protect"),
        ("space.warning: 90%", "space.critical: 85%", "config.yaml, line 1 and .*a.yaml, line 1:"),
        pytest.param(keep("a"), keep("b"), "at most 1000 in all files together", id="long"),
        pytest.param("#" * 2**17, "#" * (2**17 + 1), "a.yaml: larger .* before it", id="large"),
    ],
)
def test_an_error_names_the_files_at_fault(etc, main, drop_in, words):
    etc(main, {"a.yaml": drop_in})
    with pytest.raises(ShmguardError, match=words):
        config.load(None)


def test_only_the_whole_must_make_sense(etc):
    etc("space.warning: 97%", {"a.yaml": "space.critical: 99%"})
    assert config.load(None) == Config(space_warning=0.97, space_critical=0.99)


@pytest.mark.parametrize("link", ["config.d/keep.yaml", "config.d"])
def test_a_broken_link_is_an_error(etc, link):
    if link == "config.d":
        os.rmdir(link)
    os.symlink("/absent/on/a/shared/disk", link)
    with pytest.raises(ShmguardError, match=f"cannot read .*{link}: No such file"):
        config.load(None)


@pytest.mark.privileged
def test_another_users_directory_beside_the_file_is_refused(etc):
    etc("", {"a.yaml": "remedies.reclaim: true"})
    os.chown("config.d", 1500, 1500)
    with pytest.raises(ShmguardError, match=r"config\.d belongs to uid 1500"):
        config.load(None)
    os.chown("config.yaml", 1500, 1500)
    assert config.load(None).reclaim


def test_the_command_says_where_each_value_is_from(etc, tmp_path):
    main, site = config.DEFAULT_FILE, tmp_path / "config.d/site\n.yaml"
    etc("guard.mode: protect\nleaks.keep: [a]", {site.name: "leaks.keep: [b]\nguard.mode: observe"})
    printed = run().stdout
    shown = f"{tmp_path}/config.d/site\\n.yaml"
    assert f"guard:\n  # from {shown}, line 2\n  mode: observe\n  sweep_after: 10m\n" in printed
    assert f"  # from {main}, line 2\n  # from {shown}, line 1\n  keep:\n  - a\n  - b\n" in printed
    assert printed.count("#") == 3
    assert config.parse(printed.encode(), main) == config.load(None)
    assert json.loads(run("--json").stdout)["origins"] == [
        {"key": "guard.mode", "file": str(site), "line": 2},
        {"key": "leaks.keep", "file": str(main), "line": 2},
        {"key": "leaks.keep", "file": str(site), "line": 1},
    ]


def test_a_candidate_is_read_in_the_place_that_it_will_take(etc, tmp_path):
    etc("leaks.keep: [main]", {"20.yaml": "[broken", "30.yaml": "census.interval: 3s"})
    (tmp_path / "new").write_text("census.interval: 2s\nleaks.keep: [new]")

    def with_candidate(*place):
        values = json.loads(run("--json", "--candidate=new", *place).stdout)
        return values["census.interval"], values["leaks.keep"]

    assert with_candidate("--as=config.d/20.yaml") == (3, ["main", "new"])
    assert "20.yaml, line 1: not valid YAML" in said(run("--candidate=new", "--as=config.d/1.yaml"))
    os.unlink("config.d/20.yaml")
    assert with_candidate("--as", f"{tmp_path}/config.d/40.yaml") == (2, ["main", "new"])
    assert with_candidate() == with_candidate("--as=config.yaml") == (3, ["new"])
    for place in ("config.d/20.conf", "conf.d/20.yaml"):
        assert f"{place} would not be read" in said(run("--candidate=new", "--as", place))
    assert "cannot read absent" in said(run("--candidate=absent"))
    assert "--as needs --candidate" in said(run("--as=config.yaml"))


@pytest.fixture
def start(tmp_path):
    def as_the_daemon_does():
        file = ConfigFile(None, tmp_path / "state", None)
        settings, rejection = file.at_start()
        file.save(settings)
        return settings, str(rejection or "")

    return as_the_daemon_does


def test_the_saved_copy_holds_the_drop_ins_and_stands_in_for_a_bad_one(etc, start):
    etc("guard.mode: protect", {"a.yaml": "leaks.keep: [data]"})
    good = Config(guard_mode="protect", leak_keep=("data",))
    assert start() == (good, "")
    etc(None, {"a.yaml": "leaks.keep: data"})
    settings, why = start()
    assert settings == good
    assert "a.yaml, line 1" in why


def as_release_0_2_0_stored(content):
    Path("state").mkdir()
    accepted.path(Path("state"), None).write_text(content)


@pytest.mark.parametrize("reclaim", ["true", "false"])
@pytest.mark.parametrize("reap", ["true", "false"])
def test_an_upgraded_daemon_starts_on_the_old_copy_if_leaks_reap_is_still_set(
    etc, start, reap, reclaim
):
    stored = (CHECKOUT / "tests/data/accepted-config-0.2.0.yaml").read_text()
    stored = stored.replace("reap: true", f"reap: {reap}", 1)
    as_release_0_2_0_stored(stored.replace("reclaim: false", f"reclaim: {reclaim}"))
    etc(f"leaks.reap: {reap}")
    same = f"""
        guard.mode: protect
        leaks: {{min_age: 90m, keep: ["psm_*", "yes"]}}
        remedies: {{grow: true, grow_limit: 8G, exclude: ["*", "!ml/*"], reclaim: {reclaim}}}
        families: [{{name: cache, pattern: 'fc_(?P<pid>\\d+)', reap: true}}]
    """
    for _ in range(2):
        settings, why = start()
        assert settings == config.parse(same.encode(), Path("same"))
        assert "leaks.reap is gone" in why


@pytest.mark.parametrize(("max_age", "is_missed"), [("30d", False), ("7d", True)])
def test_an_old_default_does_not_pass_for_a_file_that_has_vanished(etc, start, max_age, is_missed):
    as_release_0_2_0_stored(
        "# That file itself set nothing.\nleaks:\n  min_age: 1h\n  reap: false\n  keep: []\n"
        f"history:\n  max_age: {max_age}\n  max_size: 64M\n"
    )
    assert ("is missing" in start()[1]) == is_missed


def test_drop_ins_do_not_hide_that_the_main_file_has_vanished(etc, start):
    etc("guard.mode: protect", {"a.yaml": "remedies.reclaim: true"})
    good, _ = start()
    config.DEFAULT_FILE.unlink()
    for _ in range(2):
        settings, why = start()
        assert settings == good
        assert "config.yaml is missing" in why


def test_drop_ins_need_no_main_file_but_must_not_all_vanish(etc, start, tmp_path):
    etc(None, {"a.yaml": "guard.mode: protect"})
    assert start() == start() == (Config(guard_mode="protect"), "")
    os.unlink("config.d/a.yaml")
    with pytest.raises(ShmguardError, match="is missing"):
        accepted.load_current(None, tmp_path / "state")


@pytest.fixture
def installed(etc, tmp_path):
    return Path(shutil.copy(DATA_DIR / "installed.yaml", tmp_path))


def test_what_a_first_install_wrote_gives_way_to_the_site(etc, installed, tmp_path):
    etc("")
    assert config.load(None) == config.load(Path("config.yaml")) == Config(grow=True, repair=True)
    assert f"  # from {installed}, line 4\n  grow: true\n" in run().stdout
    (tmp_path / "new").write_text("remedies.repair: false")
    assert "grow: true" in run("--candidate=new").stdout
    assert "repair: false" in run("--candidate=new").stdout
    etc("remedies.grow: false", {"0.yaml": "remedies.repair: false"})
    assert config.load(None) == Config()


def test_it_is_read_with_no_other_main_file(installed, tmp_path):
    (tmp_path / "other").mkdir()
    shutil.copy(installed, "other")
    for name in ("trial.yaml", "other/config.yaml"):
        (tmp_path / name).touch()
        assert config.load(tmp_path / name) == Config()


def test_it_needs_no_main_file(installed, start):
    assert start() == start() == (Config(grow=True, repair=True), "")


@pytest.mark.parametrize("file", ["config.yaml", "config.d/a.yaml"])
@pytest.mark.parametrize("content", ["leaks.keep: [data]", "remedies: {grow: no, repair: no}"])
def test_it_does_not_hide_that_the_sites_file_has_vanished(installed, start, file, content):
    Path(file).write_text(content)
    good, _ = start()
    os.unlink(file)
    settings, why = start()
    assert settings == good
    assert "config.yaml is missing" in why


def test_the_digest_follows_the_settings_but_not_the_nodes_address():
    assert writing.digest(Config()) == writing.digest(Config(listen=("10.0.0.7", 10077)))
    assert writing.digest(Config()) != writing.digest(Config(leak_keep=("data",)))
