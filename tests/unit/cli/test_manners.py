"""What every command does: help, completion, colour, pipes."""

import click
import pytest
from click.testing import CliRunner

from shmguard import __version__
from shmguard.cli import COMMANDS, shmguard


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_examples_and_the_common_options(name):
    result = CliRunner().invoke(shmguard, [name, "--help"])
    assert result.exit_code == 0
    for words in ("Example", f"shmguard {name}", "--config FILE", "--socket PATH"):
        assert words in result.output


def test_help_has_the_everyday_commands_first_and_the_hooks_apart_each_on_one_whole_line():
    shown = CliRunner().invoke(shmguard, ["--help"], terminal_width=78).output
    blocks = shown[shown.index("Everyday commands:") :].split("\n\n")
    groups = [dict(line.split(None, 1) for line in one.splitlines()[1:]) for one in blocks]
    assert {"status", "explain", "report"} <= groups[0].keys()
    assert list(groups[-1]) == ["notify", "drain", "resume"]
    summaries = [one for group in groups for one in group.items()]
    assert [name for name, _ in summaries] == shmguard.list_commands(None)
    for name, summary in summaries:
        assert summary == shmguard.get_command(None, name).help.partition("\n\n")[0]


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_explains_its_options_and_exit_codes(name):
    command = shmguard.get_command(None, name)
    assert all(one.help for one in command.params if isinstance(one, click.Option))
    assert "It exits with" in CliRunner().invoke(shmguard, [name, "--help"]).output


def test_version():
    assert CliRunner().invoke(shmguard, ["--version"]).output == f"shmguard {__version__}\n"


def test_completion():
    env = {"_SHMGUARD_COMPLETE": "bash_complete", "COMP_CWORD": "3"}
    env["COMP_WORDS"] = "shmguard events --kind ipc_p"
    assert CliRunner().invoke(shmguard, env=env, prog_name="shmguard").output == "plain,ipc_purge\n"


@pytest.mark.parametrize("name", ["events", "trace", "peaks"])
def test_a_command_that_needs_the_daemon_says_so(name, tmp_path, monkeypatch):
    monkeypatch.setattr("shmguard.paths.SERVICE_STATE_DIR", tmp_path)  # so there is no history
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    result = CliRunner().invoke(shmguard, [name, "--socket", str(tmp_path / "none")])
    assert result.exit_code == 1
    assert "needs the daemon" in result.output
