"""Runs the benchmarks named, or all, which takes three hours. Needs root and a quiet machine.

Each function states its method, and docs/performance.md has the results. A figure is a median, with
the lowest and highest in brackets. The daemon runs whole, and its CPU includes every thread.
"""

import argparse
import ast
import compileall
import json
import os
import platform
import subprocess
import sys
from pathlib import Path

from support import debian
from support.cache import CHECKOUT, read_list
from support.revision import files_of

# Each is a function of that name in that module. It is imported in a process of its own, which
# has the shmguard that is measured.
BENCHMARKS = {
    "shape": "shape",
    "cpu": "events",
    "loss": "events",
    "storm": "service",
    "dataloader": "training",
    "probes": "training",
    "idle": "service",
    "node": "node",
    "scale": "scale",
    "soak": "scale",
    "lone_epilog": "crowded",
    "memory": "crowded",
    "turnover": "turnover",
    "commands": "commands",
    "logscan": "logscan",
    "history": "history",
    "race": "race",
    "discovery": "mounts",
    "growth": "mounts",
    "containers": "mounts",
    "starts": "mounts",
    "survival": "survival",
    "survival_vm": "survival",
    "harm": "harm",
    "healthy": "healthy",
}


class Side:
    """One benchmark on one source. It runs only between `take_turn` and its `measure.turn()`."""

    def __init__(self, label: str, source: Path, asked: str, *, quick: bool, paired: bool) -> None:
        self.label, self.rows = label, list[list[str]]()
        name, *arguments = asked.split("=", 1)
        reading, writing = os.pipe()
        settings = {
            "PYTHONPATH": f"{CHECKOUT}/bench:{source}/daemon:{CHECKOUT}/tests",
            "SHMGUARD_SOURCE": str(source),
            "SHMGUARD_BENCH_QUICK": "1" * quick,
            "SHMGUARD_BENCH_PIPE": str(writing) * paired,
        }
        start = "import measure, sys; measure.main(*sys.argv[1:])"
        self.process = subprocess.Popen(
            [sys.executable, "-uc", start, BENCHMARKS[name], name, *arguments],
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            pass_fds=[writing],
        )
        os.close(writing)
        self._pipe = os.fdopen(reading)

    def take_turn(self) -> bool:
        """Whether it wants another."""
        os.write(self.process.stdin.fileno(), b"\n")
        for line in self._pipe:
            if (row := json.loads(line)) is None:
                return True
            self.rows.append(row)
        self.process.wait()
        return False


def _show_together(sides: list[Side]) -> None:
    """A row is a heading, a measure and its figure. Either side may lack one."""
    table: dict[str, dict[str, list[tuple[str, str]]]] = {}
    for side in sides:
        for heading, what, figure in side.rows:
            table.setdefault(heading, {}).setdefault(what, []).append((side.label, figure))
    for heading, measures in table.items():
        if heading:
            print(f" {heading}")
        for what, figures in measures.items():
            for number, (label, figure) in enumerate(figures):
                print(f"  {'' if number else what:<48}{label:<10}{figure}", flush=True)


def _run(asked: str, sources: dict[str, Path], *, quick: bool) -> bool:
    """Whether it ran to its end on every source."""
    paired = len(sources) > 1
    sides = [Side(*source, asked, quick=quick, paired=paired) for source in sources.items()]
    waiting = sides
    while waiting:  # A B, B A: so that drift cancels out
        waiting = [side for side in waiting if side.take_turn()][::-1]
    _show_together(sides)
    failed = [side.label for side in sides if side.process.returncode]
    if failed:
        print(f"  FAILED on {' and '.join(failed)}", flush=True)
    return not failed


def _title(name: str) -> str:
    """The first line of its docstring. The rest is its method."""
    module = ast.parse((CHECKOUT / f"bench/{BENCHMARKS[name]}.py").read_text())
    (function,) = (one for one in module.body if getattr(one, "name", "") == name)
    return ast.get_docstring(function).splitlines()[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("asked", nargs="*", metavar="NAME[=PART,PART]", help=", ".join(BENCHMARKS))
    parser.add_argument("--against", metavar="REVISION", help="measure that source too")
    parser.add_argument("--quick", action="store_true", help="small sizes, to try a benchmark")
    options = parser.parse_args()
    if unknown := {word.partition("=")[0] for word in options.asked} - BENCHMARKS.keys():
        sys.exit(f"no benchmark {', '.join(unknown)}. There are: {', '.join(BENCHMARKS)}")
    if os.geteuid() != 0:
        sys.exit("the benchmarks need root, for namespaces, mounts and cgroups")
    debian.install(read_list(CHECKOUT / "bench/packages.txt"))
    sources = {options.against[:9]: files_of(options.against)} if options.against else {}
    sources["checkout"] = CHECKOUT
    for source in sources.values():
        compileall.compile_dir(source / "daemon", quiet=1)  # as an install does
    cores = len(os.sched_getaffinity(0))
    print(f"{cores} cores, Linux {platform.release()}, Python {platform.python_version()}")
    if options.quick:
        print("With --quick the figures mean little.")
    ended_well = []
    for asked in options.asked or BENCHMARKS:
        print(f"\n{asked}: {_title(asked.partition('=')[0])}", flush=True)
        ended_well.append(_run(asked, sources, quick=options.quick))
    sys.exit(not all(ended_well))


if __name__ == "__main__":
    main()
