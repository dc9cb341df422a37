"""How the report adds up the tries of one job, and what it says to turn on."""

import pytest

from shmguard import clock
from shmguard.act import guard
from shmguard.commands import report
from shmguard.config import Config
from shmguard.model.outcome import GUARD, Outcome
from shmguard.publish.history import History


@pytest.mark.parametrize(
    ("fates", "expected"),
    [
        ("lost lost exposed", {"lost": (1, 3)}),
        ("saved lost", {"lost": (1, 2)}),
        ("lost saved exposed", {"saved": (1, 2)}),
        ("saved saved", {"saved": (1, 2)}),
    ],
)
def test_a_pod_counts_once_by_its_last_loss_or_rescue(tmp_path, fates, expected):
    history, began = History(tmp_path / "history.db"), clock.wall() - 100
    pod = "pod:1f", 7, "ml/trainer", 0, None
    history.add_outcomes(
        [
            Outcome(str(n), began + n, *pod, fate, "full", None, 0, 1, 3600.0 * n, 0.0)
            for n, fate in enumerate(fates.split(), 1)
        ]
    )
    request = {"since": None, "until": None, "by": "namespace"}
    (group,) = report.make(history, Config(), request, None)["groups"]
    assert (group["name"], group["exposed"]["jobs"]) == ("ml", 0)
    counted = {name: (group[name]["jobs"], group[name]["gpu_hours"]) for name in ("lost", "saved")}
    assert counted == {"lost": (0, 0), "saved": (0, 0)} | expected


@pytest.mark.parametrize(
    ("mode", "by_hand", "lines"),
    [
        ("observe", "", ["guard.mode: protect"]),
        ("observe", "on", []),
        ("protect", "", []),
        ("protect", "off", ["sudo shmguard guard on"]),
    ],
)
def test_a_guard_set_by_hand_counts_also_with_no_daemon(
    tmp_path, monkeypatch, mode, by_hand, lines
):
    monkeypatch.setattr(guard, "OVERRIDE", tmp_path / "override")
    guard.OVERRIDE.write_text(by_hand)
    history, job = History(tmp_path / "history.db"), ("slurm:1", 7, None, 0, None)
    lost = Outcome("1", clock.wall() - 100, *job, "lost", "logind", GUARD, 0, 1, 60.0, 0.0)
    history.add_outcomes([lost])
    request = {"since": None, "until": None, "by": None}
    found = report.make(history, Config(guard_mode=mode), request, None)
    assert [one["line"] for one in found["preventable"]["remedies"]] == lines
