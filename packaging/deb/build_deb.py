"""Builds the .deb from the checkout, with dpkg-deb alone."""

import email.utils
import hashlib
import textwrap
from collections.abc import Iterator
from pathlib import Path
from string import Template

import contents
from building import FUNCTIONS, Build, main

HERE = Path(__file__).resolve().parent
SCRIPTS = ("preinst", "postinst", "prerm", "postrm")
DEBIANS_PLACES = {
    "usr/lib/systemd/system/shmguard.service": "lib/systemd/system/shmguard.service",
    "usr/lib/systemd/system/shmguard-resume.service": "lib/systemd/system/shmguard-resume.service",
    "usr/share/zsh/site-functions/_shmguard": "usr/share/zsh/vendor-completions/_shmguard",
}


def payload(build: Build) -> Iterator[tuple[str, bytes]]:
    for name, content in contents.files(build.version, build.date):
        yield DEBIANS_PLACES.get(name, name), content
    yield f"{contents.DOC}/copyright", (HERE / "copyright").read_bytes()
    changelog = (
        f"shmguard ({build.version}) unstable; urgency=medium\n\n"
        f"  * The changes are in /{contents.DOC}/CHANGELOG.md.\n\n"
        f" -- {build.maintainer}  {email.utils.format_datetime(build.date)}\n"
    )
    name = f"changelog{'.Debian' * ('-' in build.version)}.gz"
    yield f"{contents.DOC}/{name}", contents.compressed(changelog)


def control_files(build: Build, files: dict[str, bytes]) -> Iterator[tuple[str, str]]:
    control = Template((HERE / "control").read_text()).substitute(
        version=build.version,
        maintainer=build.maintainer,
        size=sum(-(-len(content) // 1024) for content in files.values()),
        summary=contents.SUMMARY,
        description=textwrap.indent(contents.DESCRIPTION.strip().replace("\n\n", "\n.\n"), " "),
    )
    yield "control", control
    conffiles = [name for name in files if name.startswith("etc/")]
    yield "conffiles", "".join(f"/{name}\n" for name in conffiles)
    sums = (
        f"{hashlib.md5(content, usedforsecurity=False).hexdigest()}  {name}\n"
        for name, content in sorted(files.items())
        if name not in conffiles
    )
    yield "md5sums", "".join(sums)
    for script in SCRIPTS:
        yield script, (HERE / script).read_text().replace("#FUNCTIONS#", FUNCTIONS)


def package(build: Build) -> Path:
    files = dict(payload(build))
    files |= {f"DEBIAN/{name}": text.encode() for name, text in control_files(build, files)}
    deb = build.output / f"shmguard_{build.version}_all.deb"
    # xz, because older dpkg cannot read the zstd that Ubuntu's would choose.
    build.run("dpkg-deb", "--root-owner-group", "-Zxz", "-z2", "--build", build.lay_out(files), deb)
    return deb


if __name__ == "__main__":
    main(package, "dpkg-deb", "dpkg")
