"""How the report adds up the tries of one job."""

import pytest

from shmguard import clock
from shmguard.commands import report
from shmguard.config import Config
from shmguard.model.outcome import Outcome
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
