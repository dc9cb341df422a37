"""Waiting on a condition, which is how a test stays both quick and steady on a busy machine."""

import time

TIMEOUT_SECONDS = 30


def wait_for(condition, timeout=TIMEOUT_SECONDS, *, what=None, interval=None):
    """Return the first true value of condition(). `what` is a text, or a function giving one."""
    deadline = time.monotonic() + timeout
    while True:
        asked_at = time.monotonic()
        if value := condition():
            return value
        if asked_at > deadline:
            described = what() if callable(what) else what or condition.__qualname__
            raise TimeoutError(f"waited {timeout} s for {described}")
        # A condition that runs a command must leave the CPU to what it waits for.
        paced = min(max(0.05, 2 * (time.monotonic() - asked_at)), 1)
        time.sleep(paced if interval is None else interval)
