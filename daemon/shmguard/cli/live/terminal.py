"""Takes the terminal over, reads its keys and signals, and gives it back as it was."""

import contextlib
import os
import select
import signal
import sys
import termios
import tty
from collections.abc import Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from shmguard.cli.live import frame
from shmguard.cli.live.feed import Feed

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_STDIN = 0


@contextlib.contextmanager
def _single_keys() -> Iterator[list[int]]:
    """Gives the descriptors on which keys arrive."""
    if not os.isatty(_STDIN):
        yield []
        return
    before = termios.tcgetattr(_STDIN)
    try:
        tty.setcbreak(_STDIN)
        yield [_STDIN]
    finally:
        termios.tcsetattr(_STDIN, termios.TCSAFLUSH, before)


def _run(feed: Feed, wakeups: int) -> int | None:
    """Returns the signal that ended it, or None for the key."""
    console = Console(no_color=bool(os.environ.get("NO_COLOR")))
    with _single_keys() as keyboard, Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            # rich would prefer COLUMNS and LINES, which a resize does not change.
            columns, rows = os.get_terminal_size(console.file.fileno())
            console.size = width, height = columns or 80, rows or 24
            lines = frame.draw(feed.snapshot, width, height, feed.problem, keys=bool(keyboard))
            live.update(Text("\n", no_wrap=True, overflow="crop").join(lines), refresh=True)
            ready, _, _ = select.select([wakeups, *keyboard], [], [])
            if wakeups in ready:
                for number in os.read(wakeups, 4096):
                    if number in (*_ENDING, signal.SIGTSTP):
                        return number
            if _STDIN in ready:
                keys = os.read(_STDIN, 4096)
                if not keys or b"q" in keys.lower():
                    return None
                if b"r" in keys:
                    feed.recount()


def show(feed: Feed, interval: float) -> None:
    wakeups, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    # A signal only writes its number to the pipe, so none can cut a frame or the clean-up short.
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    for number in (*_ENDING, signal.SIGTSTP, signal.SIGWINCH):
        signal.signal(number, lambda *_: None)
    feed.follow(interval, lambda: signal.raise_signal(signal.SIGWINCH))  # which asks for a frame
    try:
        while (ended_by := _run(feed, wakeups)) == signal.SIGTSTP:
            handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTSTP)
            signal.signal(signal.SIGTSTP, handler)
    except (OSError, termios.error):  # the terminal has gone
        ended_by = signal.SIGHUP
    sys.exit(128 + ended_by if ended_by else 0)
