"""The reference pages say what the code does."""

import re

from support.daemon import Daemon
from support.manual import code, table
from support.snippets import holder, start


def test_json_keys(sandbox):
    rows = table("commands.md", "JSON")
    documented = {of.strip("`"): set(code(re.sub(r"\(.*?\)|\. .*", "", keys))) for of, keys in rows}
    for of in ("a mount", "ls", "a process"):  # the page says once that these have labels
        labelled = documented[of] & {"scope", "workload"}
        documented[of] |= {f"{key}_{label}" for key in labelled for label in ("name", "image")}
    daemon = Daemon(sandbox)
    start(sandbox, holder("weights"))
    status, (segment,) = daemon.cli_json("status"), daemon.cli_json("ls")
    real = {"status": status, "a mount": status["mounts"][0], "ls": segment}
    real |= {"a process": segment["creator"]}
    real |= {name: daemon.cli_json(name, "--path=/dev/shm") for name in ("check", "reap", "fix")}
    assert {of: documented[of] for of in real} == {of: set(value) for of, value in real.items()}
