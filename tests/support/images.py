"""Root filesystems for the test node: a debootstrapped base and overlay layers on top.

tests/images/NAME.txt lists the packages of an image. `from OTHER` names the image below it, and
`download OTHER` puts that image's packages into apt's cache without installing them.
`also SUITE` lets apt take the packages from that suite too.
`disable UNIT,UNIT` keeps those from starting at boot.
An image with no `from` is debootstrapped, from Debian 12 unless `suite NAME` says otherwise.
"""

import shutil
import tempfile
from pathlib import Path

from support import debian
from support.cache import CHECKOUT, cache_root, cached, quietly, read_list

RECIPES = CHECKOUT / "tests/images"
SUITE = "bookworm"

# The chroot borrows this machine's way to the mirror. The mounts end with the namespace.
IN_LAYER = """
root=$1 options=$2; shift 2
mount -t overlay overlay -o "$options" "$root"
mount -t proc proc "$root/proc"
mount -t tmpfs tmpfs "$root/run"
mount --rbind /dev "$root/dev"
mount -t tmpfs tmpfs "$root/dev/shm"
for file in /etc/resolv.conf /etc/hosts; do
    touch "$root$file"
    mount --bind "$file" "$root$file"
done
apt-config dump Acquire::http Acquire::https > "$root/run/apt.conf"
export APT_CONFIG=/run/apt.conf LC_ALL=C
unset TMPDIR
chroot "$root" "$@"
"""


def names():
    """The images that `make test` needs. Those in subdirectories are built when first used."""
    return sorted(recipe.stem for recipe in RECIPES.glob("*.txt"))


def layers(name):
    """An image's directories, topmost first as overlayfs lists them. Builds what is missing."""
    packages, directives = _read_recipe(name)
    entry = f"image-{name.replace('/', '-')}"
    if "from" not in directives:
        suite = directives.get("suite", SUITE)
        return [cached(entry, (suite, packages), lambda to: _bootstrap(to, suite, packages))]
    below = layers(directives["from"])
    downloads = _read_recipe(directives["download"])[0] if "download" in directives else []
    disabled = directives["disable"].split(",") if "disable" in directives else []

    def build(directory):
        (directory / "usr/sbin").mkdir(parents=True)
        if "also" in directives:
            source = directory / "etc/apt/sources.list.d/also.list"
            source.parent.mkdir(parents=True)
            source.write_text(f"deb {debian.mirror()} {directives['also']} main\n")
            run_in_layer(directory, below, "apt-get", "update")
        with debian.services_held(directory):
            if packages:
                run_in_layer(directory, below, *debian.APT_INSTALL, *packages)
            if downloads:
                run_in_layer(directory, below, *debian.APT_INSTALL, "--download-only", *downloads)
        if disabled:
            run_in_layer(directory, below, "systemctl", "disable", *disabled)

    return [cached(entry, (below[0].name, packages, downloads, *disabled), build), *below]


def overlay_options(lower, upper, work):
    return f"lowerdir={':'.join(map(str, lower))},upperdir={upper},workdir={work}"


def with_root(name, script, *arguments):
    """Run a shell script on this machine, in a throw-away copy of an image's root directory."""
    prologue = """
    mount -t tmpfs -o mode=755 tmpfs "$1"
    mkdir "$1/root" "$1/upper" "$1/work"
    mount -t overlay overlay -o "$2" "$1/root"
    cd "$1/root"
    shift 2
    """
    below = layers(name)
    with tempfile.TemporaryDirectory(dir=cache_root()) as scratch:
        options = overlay_options(below, f"{scratch}/upper", f"{scratch}/work")
        shell = ("sh", "-ec", prologue + script, "sh", scratch, options)
        return quietly("unshare", "--mount", *shell, *arguments)


def _read_recipe(name):
    lines = read_list(RECIPES / f"{name}.txt")
    packages = sorted(line for line in lines if " " not in line)
    return packages, dict(line.split() for line in lines if " " in line)


def _bootstrap(directory, suite, packages):
    # dpkg syncs after every file, which costs nothing on a tmpfs.
    script = """
    stage=$1 directory=$2; shift 2
    mount -t tmpfs -o mode=755 tmpfs "$stage"
    debootstrap --variant=minbase "$1" "$2" "$stage" "$3"
    rm -f "$stage"/var/cache/apt/archives/*.deb
    cp -ax "$stage/." "$directory"
    """
    with tempfile.TemporaryDirectory(dir=cache_root()) as stage:
        arguments = (stage, directory, f"--include={','.join(packages)}", suite, debian.mirror())
        quietly("unshare", "--mount", "sh", "-ec", script, "sh", *arguments)
    shutil.rmtree(directory / "var/log/journal", ignore_errors=True)


def run_in_layer(directory, below, *command):
    """Run a command in a chroot, with no systemd. What it writes goes to `directory`."""
    with tempfile.TemporaryDirectory(dir=cache_root()) as scratch:
        root, work = Path(scratch, "root"), Path(scratch, "work")
        root.mkdir()
        work.mkdir()
        isolated = ("unshare", "--mount", "--pid", "--fork", "--kill-child")
        options = overlay_options(below, directory, work)
        return quietly(*isolated, "sh", "-ec", IN_LAYER, "sh", root, options, *command)
