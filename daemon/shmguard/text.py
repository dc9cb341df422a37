"""Turns values into text. Any local user chooses segment and process names, so they pass here."""

from collections.abc import Iterable
from datetime import datetime, timezone

# A file's owner can set any time, and datetime has only the years 1 to 9999.
_FIRST_TIME, _LAST_TIME = -62_135_510_400, 253_402_214_400


def unicode(name: str) -> str:
    """A name fit for JSON and SQL: bytes that are not UTF-8 become \\xNN."""
    try:
        return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:  # half a surrogate pair, which JSON can spell
        return name.encode(errors="backslashreplace").decode()


def printable(name: str) -> str:
    """A name fit for one line of a terminal: control characters are spelt out as well."""
    if name.isprintable():
        return name
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in unicode(name))


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if abs(count) < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} EiB"


def span(seconds: float) -> str:
    for length, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


def timestamp(epoch: float) -> str:
    moment = datetime.fromtimestamp(max(_FIRST_TIME, min(epoch, _LAST_TIME)), timezone.utc)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def epoch(stamp: str) -> float:
    """The reverse of `timestamp`. A time with no zone is local."""
    return datetime.fromisoformat(stamp.upper().replace("Z", "+00:00")).timestamp()


def plural(count: int, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count} {noun}{ending}"


def listing(items: Iterable[object], most: int = 3) -> str:
    names = list(dict.fromkeys(map(str, items)))
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
