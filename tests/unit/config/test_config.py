import json
import re
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from shmguard import config, units
from shmguard.cli import shmguard
from shmguard.config import accepted
from shmguard.config.writing import to_yaml
from shmguard.errors import ShmguardError
from support.cache import CHECKOUT

PACKAGED = CHECKOUT / "config/config.yaml"


@pytest.fixture
def load(tmp_path):
    def load_text(content):
        path = tmp_path / "site.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return config.load(path)

    return load_text


def test_the_packaged_file_differs_from_the_defaults_in_two_keys():
    assert config.load(PACKAGED) == config.Config(guard_mode="protect", listen=("", 10077))


def test_the_commented_values_are_the_defaults(load):
    text = re.sub(r"(?m)^( *)#(?= {2}|\w)", r"\1", PACKAGED.read_text().partition("# Your own")[0])
    assert all(key.rpartition(".")[2] in text for key in config.SETTINGS if key != "families")
    without_tls = re.sub(r"(?m)^ *tls_.*$", "", text)
    assert "\ncensus:" in without_tls
    assert load(without_tls) == config.load(PACKAGED)


@pytest.mark.parametrize("content", ["", "# nothing\n", "---\n", "guard:\n", "leaks: {keep: }"])
def test_nothing_said_is_the_default(load, content):
    assert load(content) == config.Config()


def test_a_file_as_people_save_it(load):
    messy = (
        "\ufeffGuard:\r\n  Mode: PROTECT\r\n  sweep_after: 1H 30 min\r\nslurm: {notify: Yes}\r\n"
    )
    assert load(messy) == config.Config(guard_mode="protect", sweep_after=5400, slurm_notify=True)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("guard:\n  moed: protect", "line 2: unknown key guard.moed; did you mean mode?"),
        ("guard: {mode: on}", "guard.mode: expected observe or protect, got 'on'"),
        ("guard:\n  mode:", "guard.mode: expected observe or protect, got ''"),
        ("guard:\n  mode:\xa0protect", "it has a non-breaking space"),
        ("\nguard.mode:\xa0protect\nleaks: {}", "(line 2 has a non-breaking space)"),
        ("guard: protect", "guard: expected keys with values: mode, sweep_after"),
        ("guard: {sweep_after: 10}", "guard.sweep_after: expected a duration with its unit"),
        ("census: {interval: 0}", "census.interval: expected a duration of 100ms or more"),
        ("space: {warning: 0.8}", "space.warning: expected a percentage"),
        ("space: {warning: 99%}", "space.warning: expected at most space.critical"),
        ("remedies:\n  exclude:\n  - !ml/*", "expected quotes around '!ml/*'"),
        ("leaks: {keep: psm_*}", "leaks.keep: expected a list"),
        ("leaks: {min_age: 1h}\nleaks: {min_age: 2h}", "line 2: leaks is given twice"),
        ("leaks:\n  Reap: false", "line 2: leaks.reap is gone. Delete it"),
        ("leaks.reap: true", "set remedies.reclaim: true"),
        ("web: {listen_address: 10077}", "web.listen_address: expected HOST:PORT"),
        ("web: {tls_cert_file: a.crt}", "expected both web.tls_cert_file and web.tls_key_file"),
        ("families: [{name: a}]", "expected a name and a pattern"),
        ("families: [{name: a, pattern: '('}]", "families.pattern: expected a regular expression"),
        ("families: [{name: other, pattern: a}]", "families.name: expected"),
        ("guard:\n\tmode: protect", "line 2: not valid YAML"),
        (b"guard: {mode: \xff}", "not YAML in UTF-8"),
        pytest.param("[" * 5000, "nested deeper than the limit of 16 levels", id="deep"),
        pytest.param(f"leaks: {{keep: [{'a,' * 1001}]}}", "at most 1000 in the list", id="long"),
        ("? &a [*a]\n: 1", "expected a key, one of: web"),
        pytest.param("#" * 300_000, "larger than the limit of 256 KiB", id="large"),
    ],
)
def test_an_error_names_the_file_the_key_and_what_was_expected(load, content, words):
    with pytest.raises(ShmguardError) as raised:
        load(content)
    assert "site.yaml" in str(raised.value)
    assert words in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("8G", 8 << 30),
        ("8 GiB", 8 << 30),
        ("8g", 8 << 30),
        ("8GB", 8 * 10**9),
        ("1.5k", 1536),
        ("7", 7),
    ],
)
def test_sizes(text, size):
    assert units.parse_size(text) == size


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.sampled_from(list(config.SETTINGS)), st.text("0159.,:%-[]{}&*!' smhGiB", max_size=12))
def test_any_value_is_read_or_refused_with_a_message(tmp_path_factory, key, value):
    path = tmp_path_factory.getbasetemp() / "fuzzed.yaml"
    path.write_text(f"{key.replace('.', ':' + chr(10) + '  ')}: {value}")
    try:
        outcome = config.load(path)
    except ShmguardError as error:
        outcome = str(error)
    assert isinstance(outcome, config.Config) or outcome.startswith(str(path))


def test_a_default_file_that_is_a_broken_link_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "DEFAULT_FILE", tmp_path / "config.yaml")
    assert config.load(None) == config.Config()
    config.DEFAULT_FILE.symlink_to("/absent/on/a/shared/disk")
    with pytest.raises(ShmguardError, match="cannot read"):
        config.load(None)


def amounts(*units):
    numbers = st.from_regex(r"[1-9][0-9]{0,3}(\.[0-9]{1,4})?", fullmatch=True)
    return st.builds(str.__add__, numbers, st.sampled_from(units))


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    amounts("ms", "s", "m", "h7s", "w"),
    amounts("M", "GB", "T"),
    st.from_regex(r"[1-8]?[1-9](\.[0-9]{1,6})?%", fullmatch=True),
    st.sampled_from([":1", "[::1]:80", "[fe80::1%eth0]:80", "10:30", "gpu-1.example:10077"]),
    st.lists(st.text(max_size=8) | st.sampled_from(["null", "~", "*", "no", "0x10"]), max_size=3),
)
def test_written_settings_read_back_the_same(duration, size, share, address, names):
    family = {"name": "no", "pattern": r"a: #(?P<pid>\d+)'", "helpers": names[:], "reap": True}
    document = {
        "web": {"listen_address": address},
        "guard": {"sweep_after": duration},
        "space": {"warning": share},
        "leaks": {"keep": names, "min_age": 0},
        "history": {"max_size": size},
        "families": [family],
    }
    loaded = config.parse(yaml.safe_dump(document).encode(), PACKAGED)
    assert config.parse(to_yaml(loaded).encode(), PACKAGED) == loaded


def test_the_command_prints_a_file_that_it_accepts(load):
    command = ["config", "--config", str(PACKAGED)]
    printed = CliRunner().invoke(shmguard, command).output
    assert load(printed) == config.load(PACKAGED)
    for line in ("listen_address: :10077", "sweep_after: 10m", "warning: 80%", "max_size: 64M"):
        assert f"  {line}\n" in printed
    values = json.loads(CliRunner().invoke(shmguard, [*command, "--json"]).output)
    assert (values["web.listen_address"], values["guard.sweep_after"]) == (["", 10077], 600)


def test_a_key_may_be_spelt_as_the_messages_spell_it(load):
    both = config.Config(guard_mode="protect", sweep_after=60)
    assert load("guard.mode: protect\nguard: {sweep_after: 1m}") == both
    with pytest.raises(ShmguardError, match=r"line 2: guard\.mode is given twice"):
        load("guard.mode: protect\nguard: {mode: observe}")


def test_a_file_that_has_vanished_does_not_pass_for_the_defaults(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "DEFAULT_FILE", tmp_path / "config.yaml")
    assert accepted.load_current(None, tmp_path) == config.Config()
    accepted.path(tmp_path, None).write_text("leaks: {keep: [data]}")
    with pytest.raises(ShmguardError, match="is missing"):
        accepted.load_current(None, tmp_path)
    config.DEFAULT_FILE.touch()
    assert accepted.load_current(None, tmp_path) == config.Config()


@pytest.mark.parametrize("key", ["leaks.keep", "remedies.exclude"])
@pytest.mark.parametrize(
    "value", ["\u201cpsm_*\u201d", "\u2018psm_*\u2019", "\u201epsm_*\u201c", "psm_\u200b*"]
)
def test_a_word_processors_quotes_get_a_message_unless_they_are_quoted(key, value):
    with pytest.raises(ShmguardError, match=rf"line 1: {key}: expected straight quotes"):
        config.parse(f"{key}: [a, {value}]".encode(), Path("site.yaml"))
    quoted = config.parse(f"{key}: ['{value}']".encode(), Path("site.yaml"))
    assert value in quoted.leak_keep + quoted.remedies_exclude
    # So the copy of a file that an earlier release accepted still opens.
    assert config.parse(to_yaml(quoted).encode(), Path("copy.yaml")) == quoted
