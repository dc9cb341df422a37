"""`reap --own-files` takes an ended job's data, and none that anybody else may want."""

import json
import signal

import pytest

from shmguard.commands.client import Client
from shmguard.policy.own_files import MOST_NAMES
from support.daemon import Daemon
from support.host import ALICE, BOB
from support.puppet import MIB, Puppet, slurm
from support.reaping import names, orphans
from support.waiting import wait_for

STAGE = "leave('set/train/a', 2 * MIB); leave('set/train/b'); leave('set/list'); leave('file')"
COMMAND = "sudo shmguard reap --workload slurm:1 --own-files --apply"
FLOOD = "for n in range({}): os.mknod(f'/dev/shm/set/{{n}}')"


@pytest.fixture
def box(make_sandbox):
    return make_sandbox(pid_namespace=True)


def start(daemon, *lines, number=1, uid=ALICE):
    job = Puppet(daemon.host, "os.chdir('/dev/shm')", *lines, uid=uid, cgroup=slurm(number))
    job.do("os.chdir('/')")
    daemon.status()  # a process's job can be read only while it lives
    return job


def reap(daemon, number=1):
    return daemon.cli_json("reap", "--workload", f"slurm:{number}", "--own-files", "--apply")


def paths(box):
    return {str(path.relative_to(box.shm)) for path in box.shm.rglob("*")}


def wait_for_marks(daemon, count):
    infos = f"cat /proc/{daemon.process.pid}/fdinfo/* | grep -c 'fanotify ino:.* mask:[80]*20 '"
    wait_for(lambda: int(daemon.host.sh(infos, check=False).stdout) >= count)


def test_an_ended_jobs_data_goes_only_on_request(box):
    daemon = Daemon(box)
    job = start(daemon, STAGE, "leave('nccl-Ab3xYz'); os.symlink('/etc', 'set/link')")
    start(daemon, "leave('other/a'); leave('other-file')", number=2).kill()
    job.do("os.fork() or (hold('set/train/a'), time.sleep(600))", "hold('file')")
    for hurry in ((), ("--now",)):
        assert "is still running" in daemon.cli(*COMMAND.split()[2:], *hurry).stderr
    box.kill_cgroup(slurm(1))

    before = paths(box)
    assert orphans(daemon, "--workload", "slurm:1", "--min-age", "0") == {"nccl-Ab3xYz"}
    listed = orphans(daemon, "--workload", "slurm:1", "--own-files")
    assert (listed, paths(box)) == ({"set", "file", "nccl-Ab3xYz"}, before)
    assert reap(daemon)["freed_bytes"] == 2 * MIB + 4 * 4096
    assert paths(box) == {"other", "other/a", "other-file"}
    told = daemon.wait_for_incident("reaped", lambda one: one["cause"] == "own_files")
    assert "the own data of slurm:1: file, set." in told["message"]
    assert {one["kind"] for one in daemon.incidents()} == {"change_started", "reaped"}


@pytest.mark.parametrize(
    ("use", "stays", "why"),
    [
        ("os.close(hold('set/train/b'))", "set", "another workload has used set/train"),
        ("os.close(hold('file'))", "file", "another workload has used file"),
        ("os.rename('file', 'taken')", "taken", "another workload has used taken"),
        ("os.rename('set', 'taken')", "taken", "another workload has used taken"),
        ("fd = os.open('set/train', os.O_RDONLY)", "set", "set/train is in use"),
        ("os.mknod('set/train/c')", "set", "set/train/c is not known to be the job's"),
        ("os.mkdir('set/cache')", "set", "another workload has a directory in set"),
    ],
)
def test_what_another_job_has_used_stays_whole(box, use, stays, why):
    daemon = Daemon(box)
    job = start(daemon, STAGE)
    wait_for_marks(daemon, 3)
    start(daemon, use, number=2)
    job.kill()
    kept = {path for path in paths(box) if path.startswith(stays)}
    assert reap(daemon)["notes"] == [f"The job's files at /dev/shm/{stays} stay: {why}."]
    assert paths(box) == kept


def test_what_is_kept_given_away_or_older_than_the_watch_stays(box):
    Puppet(box, "leave('old')").kill()
    daemon = Daemon(box, config={"leaks": {"keep": ["kept/*.db"]}})
    made = "[leave(f'{top}/a.db') for top in ('kept', 'given', 'moved', 'plain')]"
    start(daemon, made, "os.rename('old', 'moved/old')").kill()
    box.run("chown", BOB, "/dev/shm/given/a.db")
    assert {note.partition("stay: ")[2] for note in reap(daemon)["notes"]} == {
        "leaks.keep matches kept/a.db.",
        "given/a.db has another owner.",
        "moved/old is not known to be the job's.",
    }
    assert names(box) == {"kept", "given", "moved"}


def test_jobs_side_by_side_in_one_directory_go_one_by_one(box):
    daemon = Daemon(box)
    first = start(daemon, "leave('alice/1/a')")
    start(daemon, "leave('alice/2/a')", number=2).kill()
    first.kill()
    reap(daemon)
    assert paths(box) == {"alice", "alice/2", "alice/2/a"}
    start(daemon, "leave('alice/loose')", number=3).kill()
    reap(daemon, 3), reap(daemon, 2)
    assert paths(box) == {"alice"}


def test_a_name_whose_maker_was_too_quick_is_its_directorys(box):
    daemon = Daemon(box)
    job = start(daemon, "os.mkdir('set')")
    daemon.process.signal(signal.SIGSTOP)
    job.do("os.system('mkdir /dev/shm/set/quick /dev/shm/quick')")
    daemon.process.signal(signal.SIGCONT)
    job.kill()
    reap(daemon)
    assert paths(box) == {"quick"}


@pytest.mark.parametrize(
    ("unseen", "use", "why"),
    [
        ("mkdir set; touch set/index", "", "set/index is not known to be the job's"),
        ("mkdir -p set/val; touch set/val/a", "", "set/val/a is not known to be the job's"),
        ("mkdir set", "fd = os.open('set', os.O_RDONLY)", "set is in use"),
        ("mkdir set", "hold('set/other')", "set/other is in use"),
        ("mkdir set", "hold('set/other/a')", None),
    ],
)
def test_a_job_has_not_all_of_a_directory_whose_maker_was_too_quick(box, unseen, use, why):
    daemon = Daemon(box)
    daemon.process.signal(signal.SIGSTOP)
    box.sh(f"cd /dev/shm; {unseen}", uid=ALICE, cgroup=slurm(1))
    daemon.process.signal(signal.SIGCONT)
    start(daemon, "leave('set/shard')").kill()
    start(daemon, use or "pass", number=2)
    notes = reap(daemon)["notes"]
    assert notes == [f"The job's files at /dev/shm/set stay: {why}."] * bool(why)
    assert ("set/shard" in paths(box)) == bool(why)


@pytest.mark.parametrize("older_release", [False, True])
def test_the_record_outlasts_a_restart(box, older_release):
    daemon = Daemon(box)
    job = start(daemon, STAGE, "leave('unused/a'); leave('nccl-Ab3xYz')")
    wait_for_marks(daemon, 5)
    start(daemon, "leave('set/train/b'); leave('file')", number=2).kill()
    daemon.stop()
    if older_release:  # which did not watch data
        record = daemon.state_dir / "creators.json"
        content = json.loads(record.read_text())
        del content["data_watched"], content["lives"]
        record.write_text(json.dumps(content))
    daemon.start()
    wait_for_marks(daemon, 5)
    job.kill()
    reap(daemon)
    assert names(box) == {"set", "file", *["unused"] * older_release}


@pytest.mark.parametrize("name", ["file{n}", "set/{n}/a"])
def test_a_storm_of_opens_keeps_the_data_but_not_a_librarys_leftover(box, name):
    box.run("mount", "-o", "remount,nr_inodes=0", "/dev/shm")
    daemon, count = Daemon(box), int(box.read("/proc/sys/fs/fanotify/max_queued_events")) + 1
    storm = f"for n in range({count}): leave(f'{name}', 0)"
    job = start(daemon, "leave('nccl-Ab3xYz')", storm)
    wait_for_marks(daemon, count)
    daemon.process.signal(signal.SIGSTOP)
    job.do(storm)
    daemon.process.signal(signal.SIGCONT)
    job.kill()
    before = names(box)
    assert "may have missed an open" in reap(daemon)["notes"][0]
    assert before - names(box) == {"nccl-Ab3xYz"}


def test_a_real_data_set_is_advised_and_goes(box):
    box.run("mount", "-o", "remount,size=400M,nr_inodes=0", "/dev/shm")
    daemon = Daemon(box)
    source, cp = "/run/set", "os.system('cp -r /run/set /dev/shm/imagenet')"
    fill = f"[os.makedirs(f'{source}/{{n}}') for n in range(1000)]"
    write = f"for n in range(100_000): print(file=open(f'{source}/{{n % 1000}}/{{n}}', 'w'))"
    box.sh(f"mkdir {source}; mount -t tmpfs tmpfs {source}")
    Puppet(box, fill, write).kill()
    start(daemon, cp).kill()

    def advised():
        left = daemon.status()["leftovers"]
        return [one["bytes"] for one in left if one["advice"].endswith(COMMAND)]

    wait_for(lambda: advised() == [100_000 * 4096], 120)
    daemon.cli(*COMMAND.split()[2:], check=True, timeout=240)
    assert not names(box)


def test_past_the_limit_all_of_a_tree_stays(box):
    box.run("mount", "-o", "remount,nr_inodes=0", "/dev/shm")
    daemon = Daemon(box)
    job = start(daemon, "os.mkdir('set')", FLOOD.format(MOST_NAMES + 10))
    job.kill()
    (note,) = reap(daemon)["notes"]
    assert f"{MOST_NAMES:,} names for each user" in note
    assert len(paths(box)) == MOST_NAMES + 11


def test_the_command_is_advised_only_where_it_works(box):
    box.run("mount", "-o", "remount,size=20M", "/dev/shm")
    daemon = Daemon(box)
    start(daemon, "leave('set/a', 8 * MIB)").kill()
    shared = start(daemon, "leave('shared/a', 6 * MIB)", number=2)
    wait_for_marks(daemon, 2)
    start(daemon, "hold('shared/a'); hold('more', 6 * MIB)", number=3)
    shared.kill()
    full = daemon.wait_for_incident("space_low", lambda one: "own_files_bytes" in one["figures"])
    assert f"8.0 MiB is the user's own data. If they can spare it: `{COMMAND}`" in full["advice"]
    for command in ("status", "reap"):
        (advised,) = (
            one for one in daemon.cli_json(command)["leftovers"] if "own" in one["advice"].split()
        )
        assert advised["advice"].endswith(COMMAND)
        assert not advised["reapable"]
    theirs = json.dumps(daemon.cli_json("status", uid=BOB))
    assert "may still be wanted" in theirs
    assert "--own-files" not in theirs
    daemon.cli(*COMMAND.split()[2:], check=True)
    assert names(box) == {"shared", "more"}


def test_the_owner_is_told_of_what_is_notable(box):
    daemon = Daemon(box)

    def told(number, *options, uid=ALICE):
        job = f"slurm:{number}"
        daemon.cli("reap", "--workload", job, "--force", "--apply", *options, check=True)
        return list(Client(daemon.socket).stream("notices", names=[job], uid=uid, failed=False))

    start(daemon, "leave('note'); leave('nccl-Ab3xYz', 2 * MIB)", number=2).kill()
    assert told(2) == []
    start(daemon, STAGE).kill()
    assert told(1, uid=BOB) == []
    assert told(1)[0]["message"] == "The job left 2.0 MiB of its own files in /dev/shm: set/, file."
    removed = told(1, "--own-files")[0]
    assert removed["message"].endswith("epilog removed them: set/, file.")
    assert "set/" not in removed["comment"]


def test_it_needs_a_workload_and_a_daemon_with_fanotify(box):
    options = ("--workload", "slurm:1", "--own-files", "--now")
    assert "needs a daemon" in box.run("shmguard", "reap", *options, check=False).stderr
    daemon = Daemon(box, backend="inotify")
    assert "goes with --workload" in daemon.cli("reap", "--own-files").stderr
    assert "needs a daemon with fanotify" in daemon.cli("reap", *options).stderr
