"""A whole node under QEMU: a stock kernel, cgroup v2, Docker and Kubernetes, and no network.

QEMU only emulates, so any machine can run it. The disk is cached and holds nothing of shmguard:
each run builds the .deb and installs it. The guest shares no file with the test, so use `put`.

The fixtures are `vm`, `docker`, `kubernetes`, and one of `shmguard` (the unit), `daemonset` (the
plain manifest) and `release` (the chart). `@pytest.mark.config({...})` sets the daemon's config.
The guest has no PyTorch. It and its containers have `work`, whose steps tests/jobs/work.c lists.

Wait with `vm.wait_for`. While the guest is busy its clock counts instructions and falls behind the
test's, so never compare the two, and measure no speed there. After each test its jobs, containers,
pods and segments are removed. Undo any other change yourself.

`make vm` keeps a guest up, and prints the SHMGUARD_VM to export in another shell. Each pytest run
then installs its own checkout there, and runs take turns. Start a new guest after a change to the
disk or to cluster/.
"""
