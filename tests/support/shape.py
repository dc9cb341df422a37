"""Counts in the source: its lines, its locks, and where it reads a clock for itself."""

import ast
import re

LOCK = re.compile(r"(threading|trio)\.(R?Lock|StrictFIFOLock|Condition|(Bounded)?Semaphore)")
CLOCK = re.compile(
    r"time\.(time|monotonic|perf_counter|process_time|thread_time|clock_gettime)(_ns)?"
    r"|datetime\.(datetime|date)\.(now|utcnow|today)"
)
MAY_READ_CLOCKS = ("cli", "linux", "clock.py")


def _modules(source):
    package = source / "daemon/shmguard"
    return {path.relative_to(package): path.read_text() for path in sorted(package.rglob("*.py"))}


def uses(code, pattern):
    """The lines that use a name whose whole dotted form matches, however it was imported."""
    nodes, imported, annotations = list(ast.walk(ast.parse(code))), {}, set()
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {one.asname or one.name: prefix + one.name for one in node.names}
        if annotation := getattr(node, "annotation", None) or getattr(node, "returns", None):
            annotations.update(ast.walk(annotation))

    def dotted(node):
        if isinstance(node, ast.Attribute):
            return f"{dotted(node.value)}.{node.attr}"
        return imported.get(node.id, "") if isinstance(node, ast.Name) else ""

    return sorted(n.lineno for n in nodes if n not in annotations and pattern.fullmatch(dotted(n)))


def lines(source):
    return sum(code.count("\n") for code in _modules(source).values())


def locks(source):
    return [f"{name}:{n}" for name, code in _modules(source).items() for n in uses(code, LOCK)]


def clock_reads(source):
    return [
        f"{name}:{line}"
        for name, code in _modules(source).items()
        if name.parts[0] not in MAY_READ_CLOCKS
        for line in uses(code, CLOCK)
    ]
