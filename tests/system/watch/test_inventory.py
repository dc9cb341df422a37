"""A data set of very many files costs bounded memory, and its bytes still add up."""

import json

from shmguard.model.census import REST
from shmguard.watch.inventory import MAX_DATA_FILES
from support.host import ALICE
from support.snippets import program, start


def ask(sandbox, *command):
    return json.loads(sandbox.run("shmguard", *command, "--json").stdout)


def test_a_large_data_set_is_summed_up_and_stops_no_reap(make_sandbox):
    sandbox = make_sandbox(pid_namespace=True)
    files = MAX_DATA_FILES + 2000
    code = f"""
        os.mkdir("images")
        for n in range({files}):
            with open(f"images/{{n}}", "w") as file:
                file.write("x")
        held = [open(f"images/{{n}}") for n in (0, {files - 1})]
    """
    start(sandbox, program(code), uid=ALICE)
    sandbox.sh("umask 077; echo x > /dev/shm/nccl-Ab3xQ9", uid=ALICE + 1)

    (mount,) = ask(sandbox, "status")["mounts"]
    assert mount["bytes"]["held"] == 2 * 4096
    assert mount["bytes"]["unexplained"] == 0
    assert sum(mount["bytes"].values()) == mount["used_bytes"] == (files + 1) * 4096
    names = [segment["name"] for segment in ask(sandbox, "ls")]
    assert names[0] == "images/" + REST
    assert len(names) <= MAX_DATA_FILES + 4
    assert ask(sandbox, "reap", "--min-age=0", "--apply")["freed_bytes"] == 4096
