"""Rewrites the journal's catalog, and the manual's tables of incidents and metrics."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

from shmguard.model.kinds import Kind, row
from shmguard.publish.metrics import DEFINITIONS, Definition

CHECKOUT = Path(__file__).parents[1]
CATALOG = CHECKOUT / "systemd/shmguard.catalog"
INCIDENTS, METRICS = CHECKOUT / "docs/incidents.md", CHECKOUT / "docs/metrics.md"


def _catalog_entry(kind: Kind) -> str:
    words = textwrap.fill(row(kind)["catalog"], 76, break_on_hyphens=False)
    return (
        f"-- {kind.message_id}\nSubject: {row(kind)['subject']}\nDefined-By: shmguard\n"
        f"Documentation: man:shmguard(1)\n\n{words}\n\nWhat to do: @SHMGUARD_ADVICE@\n"
    )


def _kind_cells(kind: Kind) -> Sequence[str]:
    marks = ", ".join([*row(kind)["severities"], *(["lasts"] if "lasts" in row(kind) else [])])
    return f"`{kind}` ({marks})", row(kind)["raised_when"], f"`{kind.message_id}`"


def _cause_cells(kind: Kind) -> Sequence[str]:
    columns = [kind], row(kind)["causes"], row(kind).get("figures", ())
    return [", ".join(f"`{name}`" for name in column) for column in columns]


def _metric_cells(metric: Definition) -> Sequence[str]:
    labels = f"{{{','.join(metric.labels)}}}" if metric.labels else ""
    return f"`shmguard_{metric.name}{labels}`", metric.help


def _with_rows(page: str, heading: str, rows: Iterable[Sequence[str]]) -> str:
    """The page, with these as the rows of the first table under that heading."""
    old = re.search(rf"(?s)# {heading}\n.*?--- \|\n((?:\|[^\n]*\n)*)", page)
    assert old, f"no table under {heading}"
    lines = "".join(f"| {' | '.join(cells)} |\n" for cells in rows)
    return page[: old.start(1)] + lines + page[old.end(1) :]


def generated() -> dict[Path, str]:
    note = "# Explains shmguard's incidents in `journalctl -x`. Written by `make generate`.\n"
    incidents = _with_rows(INCIDENTS.read_text(), "Kinds", map(_kind_cells, Kind))
    return {
        CATALOG: "\n".join([note, *map(_catalog_entry, Kind)]),
        INCIDENTS: _with_rows(incidents, "Causes", map(_cause_cells, Kind)),
        METRICS: _with_rows(METRICS.read_text(), "Names", map(_metric_cells, DEFINITIONS)),
    }


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content)
