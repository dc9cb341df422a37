"""The wheel and an install from git run outside the checkout, with no compiler to be had."""

import os
import shutil
import sys
import tarfile
import zipfile

import pytest

import shmguard
from support import interpreters
from support.cache import CHECKOUT, quietly
from support.daemon import Daemon
from support.waiting import wait_for

PACKAGE = CHECKOUT / "daemon/shmguard"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that uncommitted changes are tested too."""
    copy = tmp_path_factory.mktemp("repository")
    listing = quietly("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=CHECKOUT)
    for name in filter(None, listing.split("\0")):
        if os.path.lexists(CHECKOUT / name):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name, follow_symlinks=False)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.org")
    for step in (["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "--message=Snapshot"]):
        quietly(*git, *step, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def dist(repository, tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    directory = tmp_path_factory.mktemp("dist")
    quietly(sys.executable, "-m", "build", "--no-isolation", "--outdir", directory, repository)
    return directory


@pytest.fixture(scope="module")
def no_compiler(tmp_path_factory):
    """An environment in which git is the only program, and no library's headers are found."""
    directory = tmp_path_factory.mktemp("bin")
    (directory / "git").symlink_to(shutil.which("git"))
    settings = {"PATH": str(directory), "CC": "/bin/false", "PKG_CONFIG_LIBDIR": str(directory)}
    return {**os.environ, **settings, "PYTHONPATH": ""}


def data_files():
    files = (path for path in (PACKAGE / "data").rglob("*") if not path.is_dir())
    return {str(path.relative_to(PACKAGE)): path.read_bytes() for path in files}


def test_wheel_and_sdist_hold_the_content_of_every_data_file(dist):
    (wheel,), (sdist,) = dist.glob("*-py3-none-any.whl"), dist.glob("*.tar.gz")
    source_root = f"shmguard-{shmguard.__version__}/daemon/shmguard"
    assert data_files()
    with zipfile.ZipFile(wheel) as zipped, tarfile.open(sdist) as tarred:
        for name, content in data_files().items():
            assert zipped.read(f"shmguard/{name}") == content
            assert tarred.getmember(f"{source_root}/{name}").isfile()


def assert_it_works(sandbox, venv):
    (installed,) = venv.glob("lib/*/site-packages/shmguard")
    assert {name: (installed / name).read_bytes() for name in data_files()} == data_files()
    assert not (installed.parent / "systemd").exists()
    for command in ([venv / "bin/shmguard"], [venv / "bin/python", "-m", "shmguard"]):
        assert shmguard.__version__ in sandbox.run(*command, "--version").stdout

    # inotify, because pyinotify is the library that newer Pythons broke.
    daemon = Daemon(sandbox, backend="inotify", program=venv / "bin/shmguard")
    with (sandbox.shm / "torch_1_2_3").open("x") as segment:
        wait_for(lambda: daemon.metric("shmguard_segments_created_total", family="pytorch") == 1)
        # On a busy machine, `ls` may answer from the census before.
        wait_for(lambda: "torch_1_2_3" in daemon.cli("ls", "--path", "/dev/shm", check=True).stdout)
        os.unlink(segment.name)
    assert daemon.stop() == 0


@pytest.mark.privileged
@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13"])
def test_wheel_and_git_install_run(version, dist, repository, no_compiler, sandbox, tmp_path):
    interpreter = interpreters.find(version) or pytest.skip(f"no Python {version} or micromamba")
    venv = tmp_path / "venv"
    quietly(interpreter, "-m", "venv", "--without-pip", venv)
    # Without pip's cache, which could hold a wheel that was compiled earlier.
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python", "--no-cache-dir")

    for source in (*dist.glob("*.whl"), f"git+file://{repository}"):
        quietly(*pip, "install", "--no-compile", source, env=no_compiler, cwd=tmp_path)
        assert_it_works(sandbox, venv)
        quietly(*pip, "uninstall", "--yes", "shmguard")
