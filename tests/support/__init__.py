"""The test harness. Each module says in its first line what it is for.

Hosts
    `Sandbox` and `Node` are both a `Host`: `run`, `sh`, `spawn`, `write`, `get`, `shm`, `path`,
    `scratch`, and the users ALICE, BOB and CAROL. All that a host runs lives in a cgroup subtree of
    its own, which a keeper empties when the test ends or pytest dies. So hosts run side by side.
    A daemon with `path=None` would find other tests' mounts: give its sandbox a pid namespace.
    The kernel sends exit records only to the first pid and network namespaces, so test those in a
    sandbox that has no pid namespace.

    In a sandbox, the plain command `shmguard` is a fork of a process that has already imported it.
    So no module may note its pid or the time as it is imported.

Why a `Node` is built as it is
    systemd-nspawn --boot       Only a real logind can show a purge.
    --register=no --keep-unit   This machine need not run systemd.
    --capability=all, fanotify  nspawn's system call filter would force the inotify back end.
    --private-network           Every node can use port 10077.
    An overlay on a tmpfs       The image stays clean.
    Jobs by systemd-run --uid   They are outside any login, as under Slurm.
    Logins by PAMName=login     A real logind session, with no sshd.
    UserStopDelaySec=1          The purge follows a logout in 1 s, not 10.
    Debian's python3-*          The oldest libraries that shmguard supports, but for trio.

What gets installed
    requirements/dev.txt and runtime.txt go to .venv, and jobs.txt to the cache. Of tests/packages,
    host.txt and vm-host.txt go to this machine, conda.txt to the virtual machine's disk, and the
    rest to the cache. tests/images/NAME.txt is the image for `Node("NAME")`. Each entry of the
    cache is named after its inputs, and is safe to delete when no test runs.

Property tests are seeded. SHMGUARD_EXAMPLES=5000 searches longer; keep a find as an `@example`.
The package `vm` describes the virtual machine. tests/pictures.py makes the manual's picture.
"""
