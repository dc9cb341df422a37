"""The one list of what the .deb and the RPM hold."""

import gzip
import os
import re
import sys
from collections.abc import Iterator
from datetime import datetime
from importlib.metadata import Distribution, distributions
from pathlib import Path

import manpage

CHECKOUT = Path(__file__).resolve().parents[2]
PRIVATE = "usr/lib/shmguard"
DOC = "usr/share/doc/shmguard"
LICENCES = "usr/share/licenses/shmguard"

SUMMARY = "guard for the shared memory of running jobs"
DESCRIPTION = """\
When a user logs out, systemd-logind removes their shared memory, even from
under a running job. shmguard prevents that and cleans up later in its place.
It also names whoever else removes a segment, accounts for every byte of
/dev/shm, and reports to the journal and to Prometheus.

Installing this package turns logind's RemoveIPC off, and serves metrics on
port 10077 of all addresses. Removing it undoes both. A first install also
turns on two remedies: one raises a container's default /dev/shm of 64 MiB,
and one puts back the mode that a mount was given. An upgrade does not.
"""

COPIES = {
    "config/config.yaml": "etc/shmguard/config.yaml",
    "systemd/shmguard.service": "usr/lib/systemd/system/shmguard.service",
    "systemd/shmguard-resume.service": "usr/lib/systemd/system/shmguard-resume.service",
    "systemd/shmguard.tmpfiles": "usr/lib/tmpfiles.d/shmguard.conf",
    "systemd/shmguard.catalog": "usr/lib/systemd/catalog/shmguard.catalog",
    "config/alerts.yaml": f"{DOC}/examples/alerts.yaml",
    "config/dashboard.json": f"{DOC}/examples/dashboard.json",
    "config/prometheus.yml": f"{DOC}/examples/prometheus.yml",
    "LICENSE": f"{LICENCES}/LICENSE",
    "packaging/common/LICENSE.construct": f"{LICENCES}/pyelftools/LICENSE.construct",
    "packaging/common/launcher": "usr/bin/shmguard",
    "packaging/common/interpreter": f"{PRIVATE}/interpreter",
    "packaging/common/report.py": f"{PRIVATE}/report",
    "packaging/common/completion.bash": "usr/share/bash-completion/completions/shmguard",
    "packaging/common/completion.zsh": "usr/share/zsh/site-functions/_shmguard",
    "packaging/common/completion.fish": "usr/share/fish/vendor_completions.d/shmguard.fish",
}
TREES = {
    "daemon/shmguard": f"{PRIVATE}/shmguard",
    "packaging/slurm": f"{DOC}/examples/slurm",
    "packaging/health": f"{DOC}/examples/health",
}
EMPTY_DIRECTORIES = ("etc/shmguard/config.d",)
# rich needs them only for Markdown and source code, and they are larger than all the rest.
UNUSED_LIBRARIES = ("markdown-it-py", "mdurl", "Pygments")
# Directories of a library that only its own developers use.
UNUSED_PARTS = {"tests", "_tests", "_tools"}


def compressed(text: str) -> bytes:
    return gzip.compress(text.encode(), compresslevel=9, mtime=0)


def libraries() -> list[Distribution]:
    """Those of requirements/runtime.txt, as the Makefile has installed them."""
    found = distributions(path=[str(CHECKOUT / "build/libraries")])
    used = (library for library in found if library.name not in UNUSED_LIBRARIES)
    return sorted(used, key=lambda library: library.name.lower())


def _library_files(library: Distribution) -> Iterator[tuple[str, bytes]]:
    files = library.files or []
    licences = [file for file in files if re.match("LICEN[CS]E|COPYING|NOTICE", file.name)]
    if not licences:
        sys.exit(f"{library.name} has no licence file, so the package cannot carry it.")
    for file in licences:
        yield f"{LICENCES}/{library.name}/{file.name}", file.read_binary()
    for file in files:
        if UNUSED_PARTS.intersection(file.parts):
            continue
        # No compiled code, which would fit one Python only. Security scanners read METADATA.
        if (file.suffix == ".py" or file.name == "METADATA") and ".." not in file.parts:
            yield f"{PRIVATE}/{file}", file.read_binary()


def _with_version(path: Path, version: str) -> bytes:
    """So that the metrics and --version tell a site's own build from the release."""
    content = path.read_bytes()
    if path == CHECKOUT / "daemon/shmguard/__init__.py":
        return re.sub(rb'(?<=__version__ = ")[^"]+', version.encode(), content)
    return content


def _manual() -> list[Path]:
    """The pages and all that they link to. Laid out as in the checkout, so that the links work."""
    pages = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *(CHECKOUT / "docs").glob("*.md")]
    linked = (
        Path(os.path.normpath(page.parent / link))
        for page in pages
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    )
    return sorted({*pages, *filter(Path.is_file, linked)})


def files(version: str, date: datetime) -> Iterator[tuple[str, bytes]]:
    for source, target in COPIES.items():
        yield target, (CHECKOUT / source).read_bytes()
    for source, target in TREES.items():
        for path in sorted((CHECKOUT / source).rglob("*")):
            name = path.relative_to(CHECKOUT / source)
            if path.is_file() and not any(part.startswith((".", "__pyc")) for part in name.parts):
                yield f"{target}/{name}", _with_version(path, version)
    for library in libraries():
        yield from _library_files(library)
    for path in _manual():
        yield f"{DOC}/{path.relative_to(CHECKOUT)}", path.read_bytes()
    yield "usr/share/man/man1/shmguard.1.gz", compressed(manpage.render(version, date))
