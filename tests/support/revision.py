"""The files of another revision, from this clone's history."""

from support.cache import CHECKOUT, cached, quietly


def files_of(revision):
    commit = quietly("git", "rev-parse", "--verify", f"{revision}^{{commit}}", cwd=CHECKOUT).strip()

    def check_out(directory):
        quietly("git", "archive", f"--output={directory}/files.tar", commit, cwd=CHECKOUT)
        quietly("tar", "--extract", "--file=files.tar", cwd=directory)
        (directory / "files.tar").unlink()

    return cached("revision", commit, check_out)
