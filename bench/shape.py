"""How much there is to read, and how much of it is about time and threads."""

from measure import show
from support.cache import SOURCE
from support.revision import files_of
from support.shape import clock_reads, lines, locks

BEFORE_TRIO = "6662c83"


def shape() -> None:
    """Counted in daemon/shmguard"""
    count, most = lines(SOURCE), lines(files_of(BEFORE_TRIO)) - 3000
    show("source lines", f"{count:,}", f"at most {most:,}", count <= most)
    count = len(locks(SOURCE))
    show("locks", str(count), "at most 6", count <= 6)
    count = len(clock_reads(SOURCE))
    show("clock reads outside cli, linux and clock.py", str(count), "none", not count)
