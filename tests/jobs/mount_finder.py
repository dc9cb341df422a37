"""Changes the mounts around a finder, on a clock of its own. Run it as root, in a sandbox."""

import os
import subprocess
import sys

from shmguard import clock
from shmguard.watch.mounts import MountFinder

finder, real_now, skipped = MountFinder(), clock.now, 0.0
clock.now = lambda: real_now() + skipped


def ticks():
    """Prints whether the first tick asks for a look, whether all later ones do, and the modes."""
    global skipped, found  # noqa: PLW0603
    asked = []
    for _ in range(12):
        skipped += 1
        asked.append(finder.has_changed())
        if asked[-1]:
            found = finder.find()
    modes = " ".join(f"{facts.mode:o}" for facts in found.facts)
    print(asked[0], all(asked[-6:]), modes)


found = finder.find()
ticks()
os.chmod("/dev/shm", 0o755)
ticks()
job = subprocess.Popen([*sys.argv[1:], "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
os.write(job.stdin.fileno(), b"x")
job.stdout.read(1)
ticks()
job.communicate()
ticks()
