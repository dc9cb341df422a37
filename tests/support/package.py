"""The packages that the checkout builds, those of earlier releases, and the manual's commands."""

import os
import re
import shutil
import tempfile
from pathlib import Path

from support.cache import CHECKOUT, SOURCE, SYSTEM_PYTHON, cached, quietly
from support.manual import code, table
from support.releases import RELEASES
from support.revision import files_of

RELEASE, LAST_VERSION = RELEASES[0], "0.2.0"
MANUAL = CHECKOUT / "docs/rollout.md"


def build(directory, kind="deb", *options):
    quietly("make", kind, f"ARGS=--output {directory} {' '.join(options)}", cwd=SOURCE)
    (package,) = directory.glob(f"*.{kind}")
    return package


def build_beside_last_release(directory, *kinds):
    """As in the dist/ of a clone that has built both."""

    def build_last(output):
        shutil.copytree(files_of(RELEASES[-1]), output / "clone", symlinks=True)
        settings = os.environ | {"DEBFULLNAME": "Test", "DEBEMAIL": "test@example.org"}
        quietly("make", "deb", "rpm", f"ARGS=--output {output}", cwd=output / "clone", env=settings)
        shutil.rmtree(output / "clone")

    directory.chmod(0o755)
    for kind in kinds:
        build(directory, kind)
        shutil.copy(*cached("packages", RELEASES[-1], build_last).glob(f"*.{kind}"), directory)


def install(host, package):
    """A .deb. It replaces an earlier one, and its config.

    As on a node that has run shmguard before, no remedy is on until the test sets it.
    """
    script = """
    mkdir -p -m 700 /var/lib/shmguard
    cat > /tmp/shmguard.deb
    dpkg --force-confnew --force-confask --force-confmiss --install /tmp/shmguard.deb
    """
    return host.sh(script, input=package.read_bytes()).stdout


def documented(heading, word=""):
    """The first block of commands under a heading of the manual that has this word."""
    section = re.split(rf"(?m)^#+ {re.escape(heading)}\n", MANUAL.read_text())[1]
    blocks = re.findall(r"(?s)```sh\n(.*?)```", section.partition("\n#")[0])
    return next(block for block in blocks if word in block)


def removal(word):
    """The manual's command for that."""
    return next(code(row[0])[0] for row in table(MANUAL.name, "Remove") if word in row[0])


def release():
    """The first release's files from this clone's history, with its .deb in dist/."""

    def check_out(directory):
        quietly("git", "archive", f"--output={directory}/files.tar", RELEASE, cwd=CHECKOUT)
        quietly("tar", "--extract", "--file=files.tar", cwd=directory)
        # Its build imports the libraries only to write the man page, so today's will do.
        quietly("make", "build/libraries", cwd=CHECKOUT)
        settings = {"PYTHONPATH": f"daemon:{CHECKOUT}/build/libraries", "PATH": os.defpath}
        settings |= {"DEBFULLNAME": "Test", "DEBEMAIL": "test@example.org"}
        quietly(SYSTEM_PYTHON, "-B", "packaging/deb/build.py", cwd=directory, env=settings)

    return cached("release", RELEASE, check_out)


def register_with_rpm(node, *names):
    """Tell a Debian node's rpm that these packages, such as "python3 = 3.9", are installed."""
    spec = (
        "Name: base\nVersion: 1\nRelease: 1\nSummary: -\nLicense: -\nBuildArch: noarch\n"
        f"Provides: /bin/sh, findutils, grep, sed, systemd, {', '.join(names)}\n"
        "%description\n%files\n"
    )
    # Debian's rpm would keep its database in the home of whoever runs it.
    node.write("/etc/rpm/macros", "%_dbpath /var/lib/rpm\n")
    top = Path(tempfile.mkdtemp(dir=node.scratch))
    (top / "base.spec").write_text(spec)
    node.run("rpmbuild", "-bb", f"--define=_topdir {top}", top / "base.spec")
    node.run("rpm", "--upgrade", "--force", top / "RPMS/noarch/base-1-1.noarch.rpm")
