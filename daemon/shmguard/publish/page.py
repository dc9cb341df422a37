"""The status page: one document, with no script and nothing more to fetch."""

import html

from shmguard import clock, text
from shmguard.model.records import Json
from shmguard.paths import DATA_DIR
from shmguard.publish import usage

MOST_MOUNTS = 24
MOST_BLIND_SPOTS = 20
REFRESH_SECONDS = 10
RUNBOOK = (DATA_DIR / "runbook.html").read_bytes()  # `make generate` writes it

_LONGEST_TEXT = 400
_STYLE = (DATA_DIR / "page.css").read_text()


def _safe(value: object) -> str:
    words = text.printable(str(value))
    return html.escape(words if len(words) <= _LONGEST_TEXT else words[:_LONGEST_TEXT] + "…")


def _plot(mount: Json) -> str:
    values, top = mount["recent_used_bytes"], usage.ceiling(mount)
    span = text.span(len(values) * mount["recent_step_seconds"])
    peak = f"peak {text.size(mount['peak_used_bytes'])}"
    # A line needs two points.
    heights = [99 - 98 * min(1, value / top) for value in (values if values[1:] else values * 2)]
    points, last = " ".join(f"{x},{y:.0f}" for x, y in enumerate(heights)), len(heights) - 1
    return (
        f"<div class=row><small>Usage, 0 to {text.size(top)}</small><small>{peak}</small></div>"
        f'<svg viewBox="0 0 {last} 100" preserveAspectRatio="none" role="img" '
        f'aria-label="Usage in the last {span}, {peak}">'
        f'<polygon points="0,100 {points} {last},100"/><polyline points="{points}"/></svg>'
        f"<div class=row><small>{span} ago</small><small>now</small></div>"
    )


def _mount(mount: Json) -> str:
    size, used = mount["size_bytes"], mount["used_bytes"]
    bar = "".join(
        f'<i style="width:{share:.2%};background:var(--{state})" title="{state}"></i>'
        for state, share in usage.shares(mount).items()
        if share
    )
    rows = "".join(
        f'<tr class="{"" if count else "none"}"><td><i style="background:var(--{state})"></i>'
        f"{state}</td><td>{text.size(count)}</td>"
        f"<td><small>{usage.MEANINGS[state]}</small></td></tr>"
        for state, count in usage.by_state(mount).items()
    )
    limit = f"of {text.size(size)}" if size else "with no limit"
    return (
        f"<section class=mount><div class=row><h2><bdi>{_safe(mount['mount'])}</bdi> "
        f"<small><bdi>{_safe(usage.owner(mount))}</bdi></small></h2>"
        f"<h2>{usage.percent(mount)}</h2></div>"
        f"<small>{text.size(used)} {limit}{usage.pace(mount)}</small>"
        f"<div class=bar>{bar}</div><table>{rows}</table>{_plot(mount)}</section>"
    )


def _mounts(mounts: list[Json]) -> str:
    every = usage.fullest_first(mounts)
    cards = "".join(map(_mount, every[:MOST_MOUNTS])) or "<p>No mount is watched.</p>"
    more = f"<p>And {usage.others(every[MOST_MOUNTS:])}.</p>" if every[MOST_MOUNTS:] else ""
    return f"<div class=cards>{cards}</div>{more}"


def _guard(guard: Json) -> str:
    state = _safe(guard["state"])
    by_hand = f", turned {_safe(guard['override'])} by hand" if guard["override"] else ""
    return (
        f'<section><div class=row><h2>Guard</h2><h2 class="{state}">{state.replace("_", " ")}</h2>'
        f"</div><p>{_safe(guard['reason'])}</p><p><small>Mode {_safe(guard['mode'])}{by_hand}, "
        f"{text.plural(guard['sweeps_owed'], 'logout')} awaiting cleanup</small></p></section>"
    )


def _incidents(counts: dict[str, int]) -> str:
    ranked = sorted(counts.items(), key=lambda item: -item[1])
    rows = "".join(f"<tr><td>{_safe(kind)}</td><td>{n}</td></tr>" for kind, n in ranked if n)
    body = f"<table>{rows}</table>" if rows else "<p class=none>None.</p>"
    return f"<section><h2>Incidents <small>since the daemon started</small></h2>{body}</section>"


def _blind_spots(spots: list[str]) -> str:
    if not spots:
        return "<section><h2>Blind spots</h2><p class=none>None.</p></section>"
    items = "".join(f"<li>Cannot see {_safe(spot)}</li>" for spot in spots[:MOST_BLIND_SPOTS])
    if rest := spots[MOST_BLIND_SPOTS:]:
        items += f"<li>And {len(rest)} more.</li>"
    return f"<section><h2 class=blind>Blind spots</h2><ul>{items}</ul></section>"


def render(totals: Json) -> str:
    facts = (
        totals["version"],
        totals["backend"],
        text.timestamp(clock.wall())[:19].replace("T", " ") + " UTC",
        usage.counted(totals, clock.wall()),
    )
    return (
        "<!doctype html><html lang=en><head><meta charset=utf-8><title>shmguard</title>"
        '<meta name=viewport content="width=device-width, initial-scale=1">'
        f"<meta http-equiv=refresh content={REFRESH_SECONDS}><style>{_STYLE}</style></head><body>"
        f"<header><h1>shmguard</h1><small>{' · '.join(map(_safe, facts))}</small>"
        '<nav><a href="metrics">Metrics</a><a href="healthz">Health</a>'
        '<a href="runbook">Runbook</a></nav></header><main>'
        f"<div class=cards>{_guard(totals['guard'])}{_incidents(totals['incident_counts'])}"
        f"{_blind_spots(totals['blind_spots'])}</div>{_mounts(totals['mounts'])}"
        "</main></body></html>\n"
    )
