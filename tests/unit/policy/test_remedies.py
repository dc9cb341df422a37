from dataclasses import replace
from pathlib import Path

import pytest

from shmguard import config
from shmguard.config import Config, writing
from shmguard.errors import ShmguardError
from shmguard.model.incident import Incident
from shmguard.model.kinds import Kind, Remedy, Severity
from shmguard.policy import remedies

FULL = Incident(Kind.SPACE_LOW, Severity.WARNING, "It is full.", "Enlarge it.")


def parse(text):
    return config.parse(text.encode(), Path("config.yaml"))


@pytest.mark.parametrize("remedy", Remedy)
def test_the_line_that_an_offer_gives_turns_on_that_remedy_alone(remedy):
    advice = remedies.offer(FULL, remedy, Config(), "helped").to_json()["advice"]
    assert advice.startswith("Enlarge it. With `")
    assert advice.endswith("would have helped.")
    turned_on = parse(advice.split("`")[1])
    assert [one for one in Remedy if getattr(turned_on, one)] == [remedy]
    assert remedies.offer(FULL, remedy, turned_on, "helped") == FULL


@pytest.mark.parametrize(("typed", "limit"), [("25 %", 0.25), ("100%", 1.0), ("8 GiB", 2**33)])
def test_the_grow_limit_is_a_share_or_a_size(typed, limit):
    settings = parse(f"remedies.grow_limit: {typed}")
    assert settings == replace(Config(), grow_limit=limit)
    assert parse(writing.to_yaml(settings)) == settings


@pytest.mark.parametrize("typed", ["50", "0.5", "0%", "150%", "64M", "half"])
def test_a_grow_limit_that_could_grow_nothing_is_refused(typed):
    with pytest.raises(ShmguardError, match=r"grow_limit: expected a percentage .* or a size"):
        parse(f"remedies.grow_limit: {typed}")


@pytest.mark.parametrize(("typed", "start"), [("Auto", 0), ("100%", 1.0), ("8 GiB", 2**33)])
def test_the_first_step_is_automatic_a_share_or_a_size(typed, start):
    settings = parse(f"remedies.grow_start: {typed}")
    assert settings == replace(Config(), grow_start=start)
    assert parse(writing.to_yaml(settings)) == settings
    with pytest.raises(ShmguardError, match="grow_start: expected auto, a percentage"):
        parse("remedies.grow_start: 0")
