"""The remover on a sandbox's tmpfs, with an empty table of holders: its own checks must suffice."""

import contextlib
import fcntl
import json
import mmap
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from shmguard.act import aside, files, remover, sweep
from shmguard.act.audit import Trail
from shmguard.commands import sweeps
from shmguard.errors import ShmguardError
from shmguard.linux import leases, tree
from shmguard.model.deletion import Deletion, Outcome, Sweep
from shmguard.model.holders import Holders, ProcessTable
from shmguard.model.records import HOST, Mount
from shmguard.policy import sweep as rules
from support.waiting import wait_for

pytestmark = pytest.mark.privileged

IN_USE = "it is in use"
CHANGED = "it was used or changed since it was listed"


NOBODY_SEEN = Holders(ProcessTable(()), {}, [])


class Shm:
    def __init__(self, sandbox):
        # As systemd mounts it.
        sandbox.run("mount", "-o", "remount,strictatime", "/dev/shm")
        self.sandbox, self.top, root = sandbox, sandbox.shm, str(sandbox.path("/"))
        with tree.closing(tree.open_path(root, "/dev/shm")) as fd:
            self.mount = Mount(tree.identify(fd), "/dev/shm", HOST, ((root, "/dev/shm"),))

    def make(self, *names):
        for name in names:
            (self.top / name).parent.mkdir(exist_ok=True)
            (self.top / name).write_bytes(bytes(mmap.PAGESIZE))

    def list(self):
        with tree.reach(self.mount) as top:
            self.listed = {name: tree.stamp_of(status) for name, status, _ in tree.Walk(top)}
        # Files are stamped by a clock that ticks only every few milliseconds.
        tick = self.sandbox.path("/run/tick")
        newest = max(max(one.atime_ns, one.ctime_ns) for one in self.listed.values())
        wait_for(lambda: tick.touch() or tick.stat().st_ctime_ns > newest)

    def _trail(self):
        self.recorded = []
        return Trail(lambda incident: self.recorded.append(incident) or True, "a test")

    def remove(self, cause="sweep"):
        trail = self._trail()
        plan = Deletion(cause, 0, self.mount, self.listed)
        return remover.carry_out(plan, NOBODY_SEEN, trail, partial(rules.swept, plan, 0))

    def sweep(self):
        """Carries out root's pending sweep, and returns the names that are still owed."""
        trail = self._trail()
        sweeps.carry_out(rules.plan(sweep.load(0), self.mount, (), ()), NOBODY_SEEN, trail)
        return sorted(owed.files) if (owed := sweep.load(0)) else []

    def names(self):
        return sorted(str(path.relative_to(self.top)) for path in self.top.rglob("*"))


@pytest.fixture
def shm(sandbox):
    # Asked once and cached, so ask now: a test's hook would take this lease for the remover's.
    assert leases.why_none() is None
    return Shm(sandbox)


def opened(fd):
    return os.fdopen(os.dup(fd))


def mapped(fd):
    return mmap.mmap(fd, 0)


def in_flight(fd):
    sender, receiver = socket.socketpair()
    with sender:
        socket.send_fds(sender, [b"x"], [fd])
    return receiver


@pytest.mark.parametrize("hold", [opened, mapped, in_flight])
def test_the_lease_keeps_a_file_until_it_is_let_go(shm, hold):
    shm.make("file")
    with tree.closing(os.open(shm.top / "file", os.O_RDWR)) as fd:
        holding = hold(fd)
    with holding:
        shm.list()
        assert shm.remove() == Outcome(kept={"file": IN_USE})
    assert shm.remove() == Outcome({"file": mmap.PAGESIZE})
    assert os.listdir(shm.top) == []


def test_an_open_that_comes_during_the_lease_saves_the_file(shm, monkeypatch):
    shm.make("file")
    shm.list()
    real, openers = fcntl.fcntl, []

    def open_meanwhile(fd, command, *arguments):
        result = real(fd, command, *arguments)
        if command == fcntl.F_SETLEASE:
            script = "import sys; open(sys.argv[1])"
            openers.append(subprocess.Popen([sys.executable, "-c", script, shm.top / "file"]))
            wait_for(lambda: real(fd, fcntl.F_GETLEASE) != fcntl.F_WRLCK)
        return result

    monkeypatch.setattr(fcntl, "fcntl", open_meanwhile)
    assert shm.remove().kept == {"file": IN_USE}
    assert [opener.wait(30) for opener in openers] == [0]


@pytest.mark.parametrize(
    "change",
    [
        "cat file",
        "echo more >> file",
        "chown alice file",
        "ln file other",
        "cp -p file new; mv new file",
        "rm file; mkfifo file",
        "mv file /run; ln -s /run/file file",
        "rm file; mkdir file",
    ],
)
def test_what_has_changed_since_it_was_listed_stays(shm, change):
    shm.make("file", "untouched")
    shm.list()
    shm.sandbox.sh(f"cd /dev/shm; {change}")
    assert shm.remove() == Outcome({"untouched": mmap.PAGESIZE}, {"file": CHANGED})
    assert os.path.lexists(shm.top / "file")


def test_a_name_that_is_reused_during_the_lease_stays(shm, monkeypatch):
    shm.make("file")
    shm.list()
    shm.make("new")
    real = fcntl.fcntl

    def replace_meanwhile(fd, command, *arguments):
        if command == fcntl.F_SETLEASE and (shm.top / "new").exists():
            (shm.top / "new").replace(shm.top / "file")
        return real(fd, command, *arguments)

    monkeypatch.setattr(fcntl, "fcntl", replace_meanwhile)
    assert shm.remove().kept == {"file": CHANGED}
    assert os.listdir(shm.top) == ["file"]


@pytest.mark.parametrize(
    "swap", ["ln -s moved directory", "mkdir directory; mount --bind moved directory"]
)
def test_no_link_or_mount_is_crossed_even_to_the_very_file_that_was_listed(shm, swap):
    shm.make("directory/file", "other/file")
    shm.list()
    shm.sandbox.sh(f"cd /dev/shm; mv directory moved; {swap}")
    assert list(shm.remove().removed) == ["other/file", "other"]
    assert os.listdir(shm.top / "moved") == ["file"]


def test_a_file_with_another_mounted_on_it_stays(shm):
    shm.make("covered", "cover")
    shm.sandbox.sh("cd /dev/shm; mount --bind cover covered")
    shm.list()
    del shm.listed["cover"]
    assert shm.remove().kept == {"covered": "it is a mount point"}
    assert sorted(os.listdir(shm.top)) == ["cover", "covered"]


def test_bytes_are_freed_only_with_the_last_hard_link(shm):
    shm.make("a", "c")
    shm.sandbox.sh("cd /dev/shm; ln a b; ln c unlisted")
    shm.list()
    del shm.listed["unlisted"]
    outcome = shm.remove()
    assert (sorted(outcome.removed), outcome.freed) == (["a", "b", "c"], mmap.PAGESIZE)
    assert os.listdir(shm.top) == ["unlisted"]


def test_fifos_and_links_go_but_sockets_and_directories_with_new_files_stay(shm):
    shm.make("grown/old", "vanished")
    shm.sandbox.sh("cd /dev/shm; mkfifo fifo; ln -s grown link")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(shm.top / "socket"))
        shm.list()
        shm.sandbox.sh("cd /dev/shm; touch grown/new; rm vanished")
        outcome = shm.remove()
    assert sorted(outcome.removed) == ["fifo", "link"]
    assert sorted(outcome.kept) == ["grown", "grown/old", "socket"]
    assert shm.names() == ["grown", "grown/new", "grown/old", "socket"]


def test_a_mount_that_was_replaced_is_not_entered(shm):
    shm.make("file")
    shm.list()
    shm.sandbox.sh("mount -t tmpfs tmpfs /dev/shm; touch /dev/shm/file")
    assert shm.remove() == Outcome()
    assert os.listdir(shm.top) == ["file"]


def just_before_the_rename(monkeypatch, act, of="file"):
    """The last moment at which a job can still change what a name leads to."""
    real, done = aside.move, []

    def move(parent, base):
        if base == of and not done:
            done.append(act())
        return real(parent, base)

    monkeypatch.setattr(aside, "move", move)


@pytest.mark.parametrize("how", ["rename over it", "unlink and create"])
@pytest.mark.parametrize("directory", ["", "tree/"])
def test_a_file_that_takes_the_name_in_the_last_moment_stays(shm, monkeypatch, how, directory):
    shm.make(f"{directory}file")
    shm.list()

    def take_the_name():
        if how == "rename over it":
            (shm.top / "new").write_text("live")
            os.rename(shm.top / "new", "file", dst_dir_fd=inside)
        else:
            os.unlink("file", dir_fd=inside)
            with tree.closing(os.open("file", os.O_CREAT | os.O_WRONLY, dir_fd=inside)) as fd:
                os.write(fd, b"live")

    just_before_the_rename(monkeypatch, take_the_name)
    with tree.closing(os.open(shm.top / directory, os.O_PATH)) as inside:
        assert shm.remove().removed == {}
    assert (shm.top / directory / "file").read_text() == "live"
    assert [one.kind for one in shm.recorded] == ["change_started", "change_failed"]


def test_putting_a_file_back_replaces_nothing(shm, monkeypatch):
    shm.make("file")
    shm.list()
    (shm.top / "second").write_text("second")
    just_before_the_rename(monkeypatch, lambda: (shm.top / "second").replace(shm.top / "file"))
    real = aside.put_back
    monkeypatch.setattr(
        aside, "put_back", lambda *place: ((shm.top / "file").write_text("third"), real(*place))
    )
    assert "its name was taken meanwhile" in shm.remove().kept["file"]
    assert [(shm.top / name).read_text() for name in shm.names()] == ["second", "third"]


def test_an_open_that_arrives_after_the_rename_saves_the_file(shm, monkeypatch):
    shm.make("file")
    shm.list()
    with contextlib.ExitStack() as stack:
        # It stands for an open that has looked the name up, and then waits for a CPU.
        found = stack.enter_context(tree.closing(os.open(shm.top / "file", os.O_PATH)))
        monkeypatch.setattr(
            "shmguard.clock.sleep",
            lambda _: stack.enter_context(open(f"/proc/self/fd/{found}")),
        )
        assert shm.remove().kept == {"file": IN_USE}
    assert shm.names() == ["file"]


@pytest.mark.parametrize("moves", [1, 2, 3])
def test_a_kill_after_any_rename_loses_nothing(shm, monkeypatch, moves):
    shm.make("file", "tree/inner")
    shm.list()
    (shm.top / "new").write_text("live")
    if not (pid := os.fork()):
        try:
            just_before_the_rename(monkeypatch, lambda: (shm.top / "new").replace(shm.top / "file"))
            real, moved = aside.move, []

            def move_and_die(*place):
                moved.append(real(*place))
                return moved[-1] if len(moved) < moves else os._exit(9)

            aside.move = move_and_die
            shm.remove()
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 9
    assert any(".shmguard-" in name for name in shm.names())

    aside.restore(shm.mount, Trail(lambda _: True, "a test"))
    assert shm.names() == ["file", "tree", "tree/inner"]
    assert (shm.top / "file").read_text() == "live"


@pytest.mark.parametrize("cause", ["reap", "sweep"])
@pytest.mark.parametrize("opened_late", [False, True])
def test_one_busy_file_keeps_its_whole_directory(shm, monkeypatch, cause, opened_late):
    shm.make("tree/a", "tree/m", "tree/z", "other/a")
    shm.list()
    with contextlib.ExitStack() as stack:

        def hold():
            stack.enter_context((shm.top / "tree/m").open())

        just_before_the_rename(monkeypatch, hold, "tree") if opened_late else hold()
        outcome = shm.remove(cause)
    assert shm.names() == ["tree", "tree/a", "tree/m", "tree/z"]
    assert outcome.kept["tree/m"] == IN_USE
    assert "because of tree/m" in outcome.kept["tree/a"]


@pytest.fixture
def owed(shm, monkeypatch, tmp_path):
    """A pending sweep of one directory."""
    monkeypatch.setattr(sweep, "SWEEPS_DIR", tmp_path / "sweeps")
    monkeypatch.setattr(files, "LOGIND_LOCK", tmp_path / "lock")
    shm.make("tree/a", "tree/b")
    shm.list()
    sweep.save(Sweep(0, 0, shm.listed, []))


def test_an_open_in_the_last_moment_only_puts_a_sweep_off(shm, owed, monkeypatch):
    with contextlib.ExitStack() as stack:
        file = shm.top / "tree/b"
        just_before_the_rename(monkeypatch, lambda: stack.enter_context(file.open()), "tree")
        assert shm.sweep() == ["tree", "tree/a", "tree/b"]
    assert "tree/b: it is in use" in shm.recorded[-1].message
    assert (shm.sweep(), shm.names()) == ([], [])


@pytest.mark.parametrize("meanwhile", ["a change", "guard off"])
def test_a_sweep_that_was_put_off_heeds_what_came_meanwhile(shm, owed, monkeypatch, meanwhile):
    with contextlib.ExitStack() as stack:

        def interrupt():
            stack.enter_context((shm.top / "tree/b").open())
            if meanwhile == "guard off":
                sweep.cancel_all()
            else:
                os.chown(shm.top / "tree/a", 0, 0)  # which moves only its change time

        just_before_the_rename(monkeypatch, interrupt, "tree")
        assert bool(shm.sweep()) == (meanwhile == "a change")
    if sweep.owed():
        assert shm.sweep() == []
    assert shm.names() == ["tree", "tree/a", "tree/b"]


def test_a_sweep_that_keeps_everything_says_why(shm, owed, caplog):
    caplog.set_level("INFO", "shmguard")
    shm.sandbox.run("chmod", "700", "/dev/shm/tree")
    assert (shm.sweep(), shm.names()) == ([], ["tree", "tree/a", "tree/b"])
    assert caplog.messages == [f"The sweep of uid 0 kept 3 objects. The first is tree: {CHANGED}."]


def test_a_listing_is_no_use_of_a_directory(shm, owed):
    shm.sandbox.sh("mount -o remount,strictatime /dev/shm; du /dev/shm; find /dev/shm")
    assert (shm.sweep(), shm.names()) == ([], [])


def test_a_list_as_the_first_release_wrote_it_is_swept(shm, owed):
    times = {name: (shm.top / name).stat().st_atime_ns for name in shm.listed}
    listed = {name: stamp._replace(atime_ns=times[name]) for name, stamp in shm.listed.items()}
    released = {"version": 1, "logout": 1.5, "files": listed, "ipc": []}
    (sweep.SWEEPS_DIR / "0.json").write_text(json.dumps(released))
    assert (shm.sweep(), shm.names()) == ([], [])


def test_a_sweep_that_is_interrupted_each_time_is_given_up(shm, owed, monkeypatch):
    def owed_after_an_open():
        with contextlib.ExitStack() as stack, monkeypatch.context() as patch:
            file = shm.top / "tree/b"
            just_before_the_rename(patch, lambda: stack.enter_context(file.open()), "tree")
            return bool(shm.sweep())

    assert [owed_after_an_open() for _ in range(3)] == [True, True, False]
    assert shm.names() == ["tree", "tree/a", "tree/b"]


def test_a_name_that_another_run_puts_back_only_puts_a_sweep_off(shm, owed, monkeypatch):
    """A shmguard in another pid namespace takes our run for a dead one."""
    with monkeypatch.context() as patch:
        patch.setattr(
            "shmguard.clock.sleep", lambda _: aside.restore(shm.mount, Trail(bool, "another"))
        )
        assert shm.sweep() == ["tree", "tree/a", "tree/b"]
    assert (shm.sweep(), shm.names()) == ([], [])


def test_a_sweep_that_the_kernel_refuses_is_not_tried_for_ever(shm, owed, monkeypatch):
    just_before_the_rename(
        monkeypatch, lambda: shm.sandbox.sh("mount -o remount,ro /dev/shm"), "tree"
    )
    assert shm.sweep() == []
    assert "Read-only file system" in shm.recorded[-1].message


def test_only_a_sweep_takes_files_from_beside_one_that_was_not_listed(shm):
    shm.make("tree/listed", "tree/unlisted")
    shm.list()
    del shm.listed["tree/unlisted"]
    assert shm.remove("reap").removed == {}
    assert list(shm.remove("sweep").removed) == ["tree/listed"]
    assert shm.names() == ["tree", "tree/unlisted"]


def test_the_longest_name_that_can_be_moved_aside_goes_and_a_longer_one_stays(shm):
    fits, too_long = "x" * aside.LONGEST_NAME_BYTES, "x" * 255
    shm.make(fits, too_long)
    shm.list()
    assert "longer than 228 bytes" in shm.remove().kept[too_long]
    assert shm.names() == [too_long]


def test_nothing_is_deleted_that_cannot_be_recorded(shm):
    shm.make("file")
    shm.list()
    plan = Deletion("reap", 0, shm.mount, shm.listed)
    with pytest.raises(ShmguardError, match="nothing was removed"):
        remover.carry_out(plan, NOBODY_SEEN, Trail(lambda _: False, "a test"), None)
    assert shm.names() == ["file"]


HOLDS = st.lists(
    st.tuples(
        st.sampled_from(["a", "b", "d/a", "d/b"]), st.sampled_from([opened, mapped, in_flight])
    ),
    max_size=4,
)


@settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(links=st.dictionaries(st.sampled_from(["b", "d/a", "d/b"]), st.just("a")), holds=HOLDS)
def test_what_is_held_under_any_name_stays_and_all_else_goes(shm, links, holds):
    names = ["a", "b", "d/a", "d/b"]
    shm.sandbox.sh("rm -rf /dev/shm/*; mkdir /dev/shm/d")
    shm.make(*(name for name in names if name not in links))
    for name, target in links.items():
        os.link(shm.top / target, shm.top / name)
    with contextlib.ExitStack() as stack:
        for name, hold in holds:
            with tree.closing(os.open(shm.top / name, os.O_RDWR)) as fd:
                stack.enter_context(hold(fd))
        shm.list()  # last, so that only the lease can show a file to be in use
        shm.remove()
        held = {links.get(name, name) for name, _ in holds}
        left = [name for name in names if (shm.top / name).exists()]
        in_use = {name for name in names if links.get(name, name) in held}
        if in_use & {"d/a", "d/b"}:
            in_use |= {"d/a", "d/b"}
        assert left == sorted(in_use)


def test_a_walk_of_some_names_has_those_and_all_below_them(shm):
    shm.make("a", "b", "set/a", "set/b", "tree/a")
    (shm.top / "link").symlink_to("set")
    with tree.reach(shm.mount) as top:
        found = [name for name, _, _ in tree.Walk(top, {"a", "set/a", "tree", "gone", "link/b"})]
    assert found == ["a", "set/a", "tree", "tree/a"]


def test_a_stop_ends_a_deletion_between_two_files_and_is_on_record(shm):
    shm.make("a", "b", "c")
    shm.list()
    plan = Deletion("reap", 0, shm.mount, shm.listed)
    describe, stopping = partial(rules.swept, plan, 0), lambda: not (shm.top / "a").exists()
    outcome = remover.carry_out(plan, NOBODY_SEEN, shm._trail(), describe, stopping)
    assert shm.names() == list(outcome.kept) == ["b", "c"]
    assert list(shm.recorded[-1].segments) == ["a"]


def test_two_deletions_of_the_same_files_at_once_take_each_once_and_none_in_use(shm):
    files = [f"file{n}" for n in range(200)]
    shm.make(*files)
    shm.list()
    with open(shm.top / "file7", "rb"), ThreadPoolExecutor() as threads:
        first, second = threads.map(shm.remove, ["reap", "reap"])
    assert "file7" in shm.names()
    assert sorted([*first.removed, *second.removed, *shm.names()]) == sorted(files)
