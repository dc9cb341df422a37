"""How fast `explain` reads a job's log, in CPU time, and whether its memory grows with the log."""

import json
import random
import tracemalloc
from base64 import b64encode
from collections.abc import Iterator
from itertools import chain, repeat
from pathlib import Path

import yaml

from measure import cpu_seconds, show, sized
from shmguard.explain.logscan import scan
from support.cache import CHECKOUT
from support.daemon import Daemon
from support.sandbox import Sandbox

MB = 1_000_000
ERROR = b"\nRuntimeError: unable to write to file </torch_1_2_3>: No space left on device (28)\n"
STEP = "[rank0]: 2026-03-14 03:12:09 INFO epoch 3 step {n} loss 2.{n} lr 3e-04 tokens/s {n}\n"
MISSING = "[Errno 2] No such file or directory"
TRACKER = (
    "/usr/lib/python3.11/multiprocessing/resource_tracker.py:239: UserWarning: resource_tracker: "
    f"'/psm_{{hex}}': {MISSING}: '/psm_{{hex}}'\n"
    "  warnings.warn('resource_tracker: %r: %s' % (name, e))\n"
)
TRACEBACK = (
    "[rank{rank}]: Traceback (most recent call last):\n"
    + '[rank{rank}]:   File "/w/data.py", line {n}, in load\n[rank{rank}]:     read(path)\n' * 8
    + f"[rank{{rank}}]: FileNotFoundError: {MISSING}\n"
)
# Lines in which {n} is a number, {hex} and {id} are random text, and {report} is a real error.
LOGS = {
    "training": STEP,
    "coloured": f"\x1b[32m{STEP[:-1]}\x1b[0m\n",
    "progress bars": "\r{rank}%|\u2588\u2588\u2588\u258e   | {n}/999999 [00:{rank}<01:00, 9it/s]",
    "JSON records": json.dumps({"log": '\x1b[1m"GET /{id}"\t<{n}>\n'}).join("{}") + "\n",
    "no two lines alike": "INFO request {id} finished in {n} us\n",
    "random text": "{id}{id}{id}\n",
    "short lines": "{rank}\n\n",
    "one endless line": STEP[:-1],
    "one endless line of errors": f"{MISSING}: '/data/{{id}}' ",
    "all lines match": "run.sh: line 9: {n} Bus error (core dumped)\n",
    "healthy /dev/shm paths": "{n}: read /dev/shm/set/{n}.jpg\n",
    "the same, among failures": "{n}: read /dev/shm/set/{id}.jpg\nrequest {id} failed\n",
    "resource tracker warnings": TRACKER,
    "missing files": f"WARNING skipping a sample: {MISSING}: '/data/{{id}}.jpg'\n",
    "missing segments": f"WARNING skipping a sample: {MISSING}: '/dev/shm/{{id}}.jpg'\n",
    "tracebacks": TRACEBACK,
    "every known error": "{id} {report}\n",
    "source code": "{source}",
    "hostile": "/dev/shm/[Errno 2] semop shm_open(/File exists ",
}


def lines(template: str) -> Iterator[bytes]:
    rng = random.Random(0)
    reports = yaml.safe_load((CHECKOUT / "tests/data/reports.yaml").read_bytes())
    sources = [path.read_text() for path in sorted(Path(json.__file__).parents[1].glob("*.py"))]
    while True:
        yield template.format(
            n=rng.randrange(10**6),
            rank=rng.randrange(64),
            hex=rng.randbytes(4).hex(),
            id=b64encode(rng.randbytes(18), b"-_").decode(),
            report=rng.choice(reports)["text"],
            source=rng.choice(sources),
        ).encode()


def megabyte(template: str) -> bytes:
    out, source = bytearray(), lines(template)
    while len(out) < MB:
        out += next(source)
    return bytes(out[:MB])


def peak_mebibytes(block: bytes, size_mb: int) -> float:
    tracemalloc.start()
    scan(chain(repeat(block, size_mb), [ERROR]))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 2**20


def explain(daemon: Daemon, log: bytes) -> tuple[float, str]:
    """The CPU time of the command and the daemon together, and the symptom."""
    path, pid = daemon.host.scratch / "job.log", daemon.process.pid
    before = cpu_seconds(pid)
    path.write_bytes(log)
    timed = 'TIMEFORMAT="%U %S"; time shmguard explain --json --socket "$0" --file "$1"'
    done = daemon.host.run("bash", "-c", timed, daemon.socket, path)
    seconds = sum(map(float, done.stderr.split())) + cpu_seconds(pid) - before
    return seconds, json.loads(done.stdout)["symptom"]


def logscan() -> None:
    """`explain` on a job's log, with a daemon

    Each kind of log has 20 MB and is read once. The time is the CPU of the command and the daemon
    together, and the speed leaves out the start. Memory is compared between 10 MB and 200 MB.
    """
    for size_mb in 10, 200:
        peak = peak_mebibytes(megabyte(STEP), size_mb)
        show(f"peak allocation for {size_mb} MB", f"{peak:.1f} MiB")
    with Sandbox() as sandbox:
        daemon, size_mb = Daemon(sandbox), sized(20, 4)
        sandbox.before_close.clear()
        start = min(explain(daemon, ERROR)[0] for _ in range(3))
        show("a log of one line", f"{start:.2f} s")
        warnings = b"".join(map(next, repeat(lines(TRACKER), 10_000)))
        show("10,000 resource tracker warnings", "{:.2f} s ({})".format(*explain(daemon, warnings)))
        for label, template in LOGS.items():
            half = megabyte(template) * (size_mb // 2)
            seconds, symptom = explain(daemon, half + half[:-MB] + ERROR + half[-MB:])
            speed = size_mb / max(seconds - start, 0.01)
            show(label, f"{size_mb} MB in {seconds:.2f} s, read at {speed:.0f} MB/s ({symptom})")
