"""The ways in which people spell a workload: what `--workload` takes, and what tables show."""

import re
from collections.abc import Collection

from shmguard.model.plain import HOST, SCHEDULERS, Json

_KINDS = (*SCHEDULERS, "pod", "container", "unit", "session", "sid")
_CONTAINER_ID = re.compile(r"[0-9a-f]{12,64}")
_JOB_ID = re.compile(r"\d+(\[\d+\])?(\..+)?|s[0-9A-Z]{13}|slot\d+(_\d+)?")


def _parse(typed: str) -> tuple[Collection[str], str]:
    """The kinds of workload that it can mean, and the word without a prefix.

    Its form alone decides. Users name their containers and units, and could call one 4211.
    """
    prefix, colon, rest = typed.partition(":")
    if colon and prefix in _KINDS:
        return [prefix], rest
    if _CONTAINER_ID.fullmatch(typed):
        return ["container"], typed
    if _JOB_ID.fullmatch(typed):
        return SCHEDULERS, typed
    return ["pod"] if "/" in typed else ["container", "unit"], typed


def means(typed: str, workload: str, name: str | None = None) -> bool:
    """`workload` is as in JSON, such as pod:UID. `name` is its label's."""
    kinds, word = _parse(typed)
    kind, _, key = workload.partition(":")
    if kind not in kinds:
        return False
    if word == key:
        return True
    if kind == "pbs":
        return word == key.partition(".")[0]
    if kind == "unit":
        return f"{word}.service" == key
    return word[:12] == key if _CONTAINER_ID.fullmatch(word) else word == name


def affected(typed: str, incident: Json) -> bool:
    pairs = zip(incident["workloads"], incident["workload_names"], strict=True)
    return any(means(typed, *pair) for pair in pairs)


def shown(row: Json, key: str) -> str | None:
    """A row's "workload" or "scope" for a table: its name, unless that could pass for another's."""
    value: str | None = row[key]
    name: str | None = row[f"{key}_name"]
    if not value or not name:
        return value
    workload, mark, number = value.partition("#")  # its second mount has the scope WORKLOAD#2
    for spelling in (name, f"container:{name}"):
        if spelling != HOST and means(spelling, workload, name):
            return spelling + mark + number
    return value


def unknown(typed: str) -> str:
    return (
        f"No workload called {typed!r} is known. --workload takes a job id, NAMESPACE/POD, a "
        "container's name or id, or a unit's name."
    )
