"""The reference pages say what the code does."""

import re
import shlex

import click
import pytest

from shmguard import config
from shmguard.cli import COMMANDS, shmguard
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import Verdict
from support.cache import CHECKOUT
from support.manual import code, table

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def test_commands_and_their_options():
    def options(name):
        parameters = shmguard.get_command(None, name).params
        flags = {one.opts[0] for one in parameters if isinstance(one, click.Option)}
        return flags - {"--config", "--socket"}

    documented = {code(row[0])[0]: set(code(row[1])) for row in table("commands.md", "Commands")}
    assert documented == {name: options(name) for name in COMMANDS}


def test_config_keys_and_their_defaults(tmp_path):
    rows = {code(key)[0]: code(default) for key, default, _ in table("configuration.md", "Keys")}
    assert list(rows) == list(config.SETTINGS)
    for key, default in rows.items():
        (tmp_path / "c.yaml").write_text(key.replace(".", ":\n  ") + ": " + "".join(default))
        assert config.load(tmp_path / "c.yaml") == config.Config(), key
    fields = [code(row[0])[0] for row in table("configuration.md", "Families")]
    assert fields == list(config.FAMILY_KEYS)


def test_incident_fields_and_verdicts():
    fields = {name for row in table("incidents.md", "Fields") for name in code(row[0])}
    assert fields == set(Incident(Kind.LEAK, Severity.INFO, "", "").to_json())
    assert {code(row[0])[0] for row in table("incidents.md", "Verdicts")} == set(Verdict)


def test_the_manual_can_be_read_in_an_evening():
    words = {page.name: len(page.read_text().split()) for page in PAGES}
    assert words["README.md"] < 600
    assert sum(words.values()) <= 20_000


def test_each_command_in_the_manual_has_the_options_that_it_is_shown_with():
    text = "".join(page.read_text() for page in PAGES)
    code_ = [*re.findall(r"(?ms)^```sh\n(.*?)^```", text), *re.findall(r"`([^`\n]+)`", text)]
    start = r"(?m)(?:^|sudo |-- |scripts/)shmguard ([a-z][^|#\n]*)"
    typed = {line for one in code_ for line in re.findall(start, one)}
    assert len(typed) > 30
    for name, *arguments in map(shlex.split, typed):
        assert name in COMMANDS
        known = {flag for one in shmguard.get_command(None, name).params for flag in one.opts}
        assert {word.partition("=")[0] for word in arguments if word.startswith("--")} <= known


@pytest.mark.parametrize("page", [*PAGES, CHECKOUT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]
    assert page == PAGES[0] or f"({page.relative_to(CHECKOUT)}" in PAGES[0].read_text()
