"""From a pasted error or a whole job log to its most specific symptom, in constant memory."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, partial
from itertools import chain, islice, zip_longest

from shmguard.explain import signatures
from shmguard.explain.signatures import UNRECOGNISED, Match

BLOCK_BYTES = 256 * 1024  # stays in the processor's cache through the passes over it
CONTEXT_CHARS = 32 * 1024  # kept on either side of a match
REACH_CHARS = 2000  # of a longer line, about this much on either side of a cue is read
FEW_TEMPLATES_BYTES = 1000  # so little is searched faster than a search is avoided
STEM_BYTES = 4  # a shorter part of a cue turns up by chance among random ids
SEARCH_LINES = 400  # how far a rank's own lines are sought among the others'
TRACEBACK_LINES = 60
TIME_LINES = 30
NEAR_LINES = 6
MAX_LINE_CHARS = 500
MAX_PASTE_CHARS = 8000
NARROWEST_TERMINAL = 60
MAX_NAMES = 20
MAX_MENTIONED = 40

# A break inside a JSON string becomes \r: it ends a line, but the file's line numbers stand.
JSON_ESCAPES = {"n": "\r", "r": "\r", "t": " ", '"': '"', "/": "/", "\\": "\\"}
JSON_ESCAPE = re.compile(r'\\(?:([nrt"/\\])|(?:u00|x)([0-7][0-9a-fA-F]))')
# The second and third forms are ESC as syslog and `cat -v` write it.
COLOUR = [
    re.compile(r"\x1b(?:\[[0-?]{0,40}[@-~]|\(B)?"),
    re.compile(r"#033\[[0-9;]{0,40}[mK]"),
    re.compile(r"\^\[\[[0-9;]{0,40}[mK]"),
]
PLAIN = {
    **dict.fromkeys("\0\a\b\ufeff\u200b", ""),
    **dict.fromkeys("\t\xa0", " "),
    **dict.fromkeys("\u2018\u2019", "'"),
    **dict.fromkeys("\u201c\u201d", '"'),
}

LINE = re.compile(r"\n?.*")
# As srun -l, torchrun, mpirun, Ray and vLLM label a rank's lines, and as NCCL labels its own.
RANK = re.compile(r"^ *\d+: |\[[a-z]*[\d,]+\](?=[:<])|pid=\d+|:\d+:\d+(?= \[\d+\] )")
# Where a mail program broke a sentence between words. A terminal cuts at its width.
WRAP = re.compile(r"(?<=[^\n]{30}[\w >])\n(?=[a-z][a-z-]*[ :.,]|<?/)|(?<=[^\n]{30}[a-z]:)\n(?=\w)")
EXCEPTION = re.compile(r"(?:[a-zS]Error|Exception): |KeyboardInterrupt")
SHM_PATH = re.compile(r"(?<![\w.])/dev/shm/+([^\s'\"`<>(),;:\\]+)")
BARE_NAME = re.compile(r"/dev/shm/+([^\r\n]+?)/*|/?([^\s/]{1,255})")
PIDS = re.compile(
    r"\(pid(?:\(s\)|:)? (\d{1,7}(?:, \d{1,7})*)\)|\bPID:? (\d{1,7})\b|\b(\d{1,7}) +Bus error"
)
SIZE = re.compile(
    r"(?:(?<!batch )\bsize |length=|Space Requested: +)(\d{1,19})\b"
    r"|(?:\bto |mmap |total of |size \()(\d{1,19}) bytes|\b(\d{1,12}) MiB required"
)
SIZED = re.compile(r"shared memory|Space Requested")  # a neighbour's "size" may be the batch's
CLOCK = r"(?P<clock>\d\d:\d\d:\d\d)"
ZONE = r"(?P<zone>Z\b|UTC|GMT|[+-]\d\d(?::?\d\d)?\b|(?:[A-Z]{1,2}[SD]T|[CEW]ET|HKT|SGT|MSK)\b)"
STAMPS = {
    "%Y-%m-%d": re.compile(
        rf"(?<!\d)(?P<date>\d{{4}}[-/]\d\d[-/]\d\d)[T _]{CLOCK}(?:[.,](?P<part>\d+))? ?{ZONE}?"
    ),
    "%b %d %Y": re.compile(
        rf"(?P<date>[A-Z][a-z]{{2}} +\d\d? ){CLOCK} (?:{ZONE} )?(?P<year>20\d\d)\b"
    ),
}
# Where Slurm, Open MPI and NCCL say which node a line comes from.
HOST_CUES = ("srun: error: ", "*** JOB ", "*** STEP ", "Local host: ", " on node ", "NCCL WARN")
JOB_CUES = ("StepId=", "*** JOB ", "*** STEP ")
JOB = re.compile(r"(?:StepId=|\*\*\* (?:JOB|STEP) )(\d{1,10})\b")
HOSTS = re.compile(
    r"(?:srun: error:|\*\*\* (?:JOB|STEP) \S+ ON|Local host:|with PID \d+ on node) +(\w[\w-]*)"
    r"[\w.-]{0,200}(?:: task| CANCELLED| FAILED| exited|\s*$)"
    r"|(?<![\w.-])([A-Za-z0-9][\w-]*)[\w.-]{0,200}:\d+:\d+ \[\d+\] "
)
# What the Slurm epilog adds to a job's output.
OWN_NOTICE = re.compile(r"shmguard: (?:\d{4}-\S+Z |  Fix: |What happened )")
UCX_STAMP = re.compile(r"\[([12]\d{9}\.\d{6})\]")


@dataclass(frozen=True)
class Sighting:
    symptom: str
    library: str | None = None
    line: str | None = None
    line_number: int | None = None
    names: tuple[str, ...] = ()  # relative to /dev/shm
    pids: tuple[int, ...] = ()
    size_bytes: int | None = None  # of the allocation that failed
    time: float | None = None  # epoch seconds
    guessed: bool = False  # the line states no error, and the symptom is the usual one
    errors: frozenset[str] = frozenset()  # the errno names that the line states
    cause: str | None = None  # a key of data/causes.yaml, if the wording points to one
    # From the whole log, and so not necessarily part of the error.
    mentioned: tuple[str, ...] = field(default=(), compare=False)  # other segments
    hosts: tuple[str, ...] = field(default=(), compare=False)
    job: str | None = field(default=None, compare=False)  # the id in Slurm's own last message

    @property
    def all_names(self) -> tuple[str, ...]:
        return self.names + self.mentioned


class _Window:
    """A stretch of the log. Cues are sought from `start` to `end`; the rest is context."""

    def __init__(self, text: str, start: int, end: int, lines_before: int) -> None:
        self.text, self.start, self.end, self.lines_before = text, start, end, lines_before
        self.flat = text.replace("\r", "\n")
        # A log is a few templates with other numbers and ids filled in. Without those and without
        # repeats it is so short that most cues are ruled out for next to nothing.
        lines = _template(self.flat[start : end + REACH_CHARS]).split(b"\n")
        self._templates = b"\n".join(set(lines))
        self._bytes = set(self._templates)
        self._answers: dict[bytes, bool] = {}

    def may_hold(self, cue: str) -> bool:
        return self._has(_cue_template(cue))

    def _has(self, template: bytes) -> bool:
        if template not in self._answers:
            stem = _stems().get(template, template)
            self._answers[template] = (
                self._bytes.issuperset(template)
                and (stem == template or self._has(stem))  # one search rules out many cues
                and template in self._templates
            )
        return self._answers[template]

    def held(self, cues: Iterable[str]) -> list[str]:
        if len(self._templates) < FEW_TEMPLATES_BYTES:
            return [c for c in cues if _cue_template(c) in self._templates and c in self.flat]
        return [cue for cue in cues if self.may_hold(cue) and cue in self.flat]

    def count(self, cues: Iterable[str]) -> int:
        return sum(map(self.flat.count, cues))

    def last_lines(self, cue: str) -> list[str]:
        """What surrounds the last few places with this cue, the last first."""
        found: list[str] = []
        at = self.end + len(cue) - 1 if self.may_hold(cue) else 0
        while len(found) < MAX_NAMES and (at := self.flat.rfind(cue, self.start, at)) >= 0:
            left = self.flat[max(at - MAX_LINE_CHARS, 0) : at].rpartition("\n")[2]
            found.append(left + self.flat[at : at + MAX_LINE_CHARS].partition("\n")[0])
        return found

    def hits(self, cues: Iterable[str]) -> set[tuple[int, int]]:
        """The bounds of each line with a cue in it."""
        found = set()
        for cue in cues:
            at = self.start
            while (at := self.flat.find(cue, at, self.end + len(cue) - 1)) >= 0:
                # An endless line is read in overlapping cells, each once however many cues it has.
                cell = at - at % REACH_CHARS
                floor, ceiling = max(cell - REACH_CHARS, 0), cell + 2 * REACH_CHARS
                left = max(self.flat.rfind("\n", floor, at) + 1, floor)
                right = self.flat.find("\n", at, ceiling)
                right = ceiling if right < 0 else right
                found.add((left, right))
                at = min(right, cell + REACH_CHARS)
        return found

    def before(self, left: int) -> Iterator[str]:
        """Earlier lines that are not blank, nearest first."""
        floor = max(left - CONTEXT_CHARS, 0)
        for _ in range(SEARCH_LINES):
            if left <= floor:
                return
            right, left = left, max(self.flat.rfind("\n", floor, left - 1) + 1, floor)
            if line := self.flat[left:right][-REACH_CHARS:].rstrip():
                yield line

    def after(self, right: int) -> Iterator[str]:
        """Later lines that are not blank."""
        for one in islice(LINE.finditer(self.flat, right, right + CONTEXT_CHARS), SEARCH_LINES):
            if line := one[0][:REACH_CHARS].lstrip("\n").rstrip():
                yield line

    def sequel(self, left: int, right: int) -> Iterator[str]:
        """This rank's later lines."""
        return _same_rank(self.flat[left:right], self.after(right))

    def traceback(self, left: int, right: int) -> Iterator[str]:
        """This rank's earlier lines, back to its previous exception, which is another story."""
        for line in islice(_same_rank(self.flat[left:right], self.before(left)), TRACEBACK_LINES):
            if EXCEPTION.search(line):
                return
            yield line


def scan(chunks: Iterable[bytes], *, unwrap: bool = True) -> Sighting:
    """The most specific symptom in a log, at its first appearance. Chunks may be cut anywhere."""
    catalog = signatures.load()
    best: Match | None = None
    sighting = Sighting(UNRECOGNISED)
    last_lines: dict[str, list[str]] = {
        c: [] for c in (*catalog.name_cues, "/dev/shm/", *HOST_CUES, *JOB_CUES)
    }
    for window in _windows(map(_clean, _blocks(chunks))):
        for cue, lines in last_lines.items():
            last_lines[cue] = (window.last_lines(cue) + lines)[:MAX_NAMES]
        suspects = _suspects(window, best)
        held = window.held(catalog.all_cues) if suspects else ()
        for left, right in suspects:
            sides = partial(window.traceback, left, right), partial(window.sequel, left, right)
            match = catalog.match(window.flat[left:right], *sides, held)
            if match and (best is None or match.rank < best.rank):
                best, sighting = match, _describe(match, window, left, right)
    is_open = unwrap and window.start == 0 and (best is None or best.guessed)
    if is_open and (unwrapped := _unwrapped(window.text, best)):
        return unwrapped
    if best is None:
        names = _bare_name(window.text) if window.start == 0 else ()
        ended = _first_time(islice(window.before(len(window.flat)), TIME_LINES))
        sighting = Sighting(UNRECOGNISED, names=names, time=None if names else ended)
    return _with_mentions(sighting, last_lines.values())


def _unwrapped(text: str, best: Match | None) -> Sighting | None:
    """What a short paste shows once its wrapped lines are joined, if that says more."""
    if len(text) > MAX_PASTE_CHARS:
        return None
    width = max(NARROWEST_TERMINAL, *map(len, text.split("\n")))
    for wrap, gap in (WRAP, " "), (re.compile(rf"(?<=[^\n]{{{width}}})\n"), ""):
        if (joined := wrap.sub(gap, text)) == text:
            continue
        found = scan([joined.encode()], unwrap=False)
        if not (gap or found.library):
            continue  # the longest line of any log looks cut
        # Joined lines may not belong together, so it takes an errno or a library's own wording.
        guessed = found.guessed or not (found.errors or found.library)
        if found.line_number and not (best and guessed):
            wraps = {one.start() for one in wrap.finditer(text)}
            ends = (at in wraps for at, letter in enumerate(text) if letter == "\n")
            firsts = [1, *(number for number, is_wrap in enumerate(ends, 2) if not is_wrap)]
            return replace(found, line_number=firsts[found.line_number - 1], guessed=guessed)
    return None


def _suspects(window: _Window, best: Match | None) -> list[tuple[int, int]]:
    """The bounds of the lines that could beat the best match so far, in order."""
    catalog, rank = signatures.load(), best.rank if best else None
    found = window.hits(window.held(catalog.cues(rank, needs_trouble=False)))
    if subjects := window.held(catalog.cues(rank, needs_trouble=True)):
        # Either kind of word can be on every line of a healthy log, so the rarer is sought.
        trouble = window.held(catalog.trouble)
        rarer, other = sorted([subjects, trouble], key=window.count) if trouble else ([], [])
        for left, right in window.hits(rarer):
            if any(map(window.flat[left:right].__contains__, other)):
                found.add((left, right))
    return sorted(one for one in found if not OWN_NOTICE.match(window.flat, one[0]))


def _with_mentions(sighting: Sighting, groups: Iterable[list[str]]) -> Sighting:
    # Taken in turns, so that a flood of one library's names does not hide another's.
    lines = list(filter(None, chain.from_iterable(zip_longest(*groups))))
    names = (name for line in lines for name in _names(None, [line]) if name not in sighting.names)
    hosts = ("".join(groups) for line in lines for groups in HOSTS.findall(line))
    return replace(
        sighting,
        mentioned=tuple(dict.fromkeys(names))[:MAX_MENTIONED],
        hosts=tuple(dict.fromkeys(hosts)),
        job=next((job for line in lines for job in JOB.findall(line)), None),
    )


def _blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes in even pieces, cut where no escape sequence or character is split."""
    held = bytearray()
    for chunk in chunks:
        for at in range(0, len(chunk), BLOCK_BYTES):
            held += chunk[at : at + BLOCK_BYTES]
            if len(held) >= BLOCK_BYTES:
                cut = max(held.rfind(gap, -REACH_CHARS) for gap in b"\n ") + 1 or len(held)
                yield bytes(held[:cut])
                del held[:cut]
    yield bytes(held)


def _clean(block: bytes) -> str:
    text = block.decode(errors="ignore")
    if "\\" in text:
        text = JSON_ESCAPE.sub(_unescape, text)
    for odd, plain in PLAIN.items():
        if odd in text:
            text = text.replace(odd, plain)
    for first, colour in zip("\x1b#^", COLOUR, strict=True):
        if first in text:
            text = colour.sub("", text)
    return text


def _template(text: str) -> bytes:
    return text.encode("ascii", "ignore").translate(None, b"0123456789abcdef")


_cue_template = cache(_template)


@cache
def _stems() -> dict[bytes, bytes]:
    """For each cue's template, the part that it shares with the most others, if it shares any."""
    catalog = signatures.load()
    parts = {
        whole: [whole[at : at + STEM_BYTES] for at in range(len(whole) - STEM_BYTES + 1)]
        for whole in map(_cue_template, [*catalog.all_cues, *catalog.name_cues])
    }
    uses = Counter(part for own in parts.values() for part in set(own))
    best = {whole: max(own, key=uses.__getitem__) for whole, own in parts.items() if own}
    return {whole: stem for whole, stem in best.items() if uses[stem] > 1}


def _unescape(escape: re.Match[str]) -> str:
    return JSON_ESCAPES[escape[1]] if escape[1] else chr(int(escape[2], 16)).replace("\n", "\r")


def _windows(texts: Iterable[str]) -> Iterator[_Window]:
    """Overlapping windows, at least one, that give every match its context on both sides."""
    text, start, lines_before = "", 0, 0
    for piece in texts:
        text += piece
        end = len(text) - CONTEXT_CHARS
        if end > start + CONTEXT_CHARS:
            yield _Window(text, start, end, lines_before)
            lines_before += text.count("\n", 0, end - CONTEXT_CHARS)
            text, start = text[end - CONTEXT_CHARS :], CONTEXT_CHARS
    yield _Window(text, start, len(text), lines_before)


def _same_rank(line: str, others: Iterable[str]) -> Iterator[str]:
    """Leaves out the lines that are labelled as another rank's."""
    own = RANK.findall(line, 0, 120)
    for other in others:
        if all(a == b for a, b in zip(own, RANK.findall(other, 0, 120), strict=False)):
            yield other


def _describe(match: Match, window: _Window, left: int, right: int) -> Sighting:
    line = window.flat[left:right]
    near = [line]
    for side in window.after(right), window.before(left):
        # What NCCL reports at level INFO went well, so its names and sizes would mislead.
        near += [x for x in islice(_same_rank(line, side), NEAR_LINES) if "NCCL INFO" not in x]
    makers = (lib for lib, name in signatures.load().names.items() if name.search(line))
    shown = line if len(line) <= MAX_LINE_CHARS else line[max(match.start - 100, 0) :]
    return Sighting(
        symptom=match.symptom,
        library=match.library or next(makers, None),
        line="".join(filter(str.isprintable, shown)).strip()[:MAX_LINE_CHARS],
        line_number=window.lines_before + window.text.count("\n", 0, left) + 1,
        names=_names(match.name, near),
        pids=_pids(near),
        size_bytes=_size([line, *(x for x in near if SIZED.search(x))]),
        time=_first_time([line, *islice(window.before(left), TIME_LINES)]),
        guessed=match.guessed,
        errors=frozenset([match.error] if match.error else []),
        cause=match.cause,
    )


def _names(named: str | None, lines: list[str]) -> tuple[str, ...]:
    found = [named] if named else []
    for line in lines:
        found += [path.rstrip("./") for path in SHM_PATH.findall(line)]
        for pattern in signatures.load().names.values():
            found += pattern.findall(line)
    # Python reports a semaphore without the prefix that glibc gives its file.
    files = (re.sub(r"^(?=(?:mp|loky-\d+)-\w{8}$)", "sem.", name) for name in found)
    return tuple(dict.fromkeys(filter(_is_name, files)))[:MAX_NAMES]


def _is_name(name: str) -> bool:
    return name.isprintable() and name != "nccl-" and not {"", ".", ".."} & set(name.split("/"))


def _bare_name(text: str) -> tuple[str, ...]:
    bare = text.strip().removesuffix(" (deleted)").strip("'\"`<>")
    found = BARE_NAME.fullmatch(bare) if len(bare) <= REACH_CHARS else None
    return _names(found[1] or found[2], []) if found else ()


def _pids(lines: list[str]) -> tuple[int, ...]:
    """Those of the nearest line that names any."""
    for line in lines:
        if found := PIDS.findall(line):
            pids = (int(pid) for groups in found for pid in "".join(groups).split(", "))
            return tuple(dict.fromkeys(pids))
    return ()


def _size(lines: list[str]) -> int | None:
    for line in lines:
        if found := SIZE.search(line):
            return int(found[3]) << 20 if found[3] else int(found[1] or found[2])
    return None


def _first_time(lines: Iterable[str]) -> float | None:
    return next(filter(None, map(_time, lines)), None)


def _time(line: str) -> float | None:
    if found := UCX_STAMP.search(line):
        return float(found[1])
    for date_format, stamp in STAMPS.items():
        if not (found := stamp.search(line)):
            continue
        parts = found.groupdict("")
        zone = re.sub(r"^[+-]\d\d$", r"\g<0>00", re.sub("UTC|GMT", "Z", parts["zone"]))
        # Any other abbreviation is ambiguous unless it is this node's, and fails to parse.
        zone = "" if zone in time.tzname else zone
        text = f"{parts['date'].replace('/', '-')}{parts.get('year', '')} {parts['clock']}{zone}"
        with suppress(ValueError, OverflowError):
            layout = f"{date_format} %H:%M:%S{'%z' if zone else ''}"
            moment = datetime.strptime(text, layout).astimezone()  # no zone means local time
            return moment.timestamp() + float(f"0.{parts.get('part', '')}")
    return None
