import os
import re

from support.cache import CHECKOUT, checkout_settings


def general(text):
    """Without what differs from one run or machine to the next."""
    return re.sub(r"[0-9a-f]{12}|\d[\d.]*( [MGT]iB|g)", "_", " ".join(text.split()))


def test_the_demo_prints_what_the_manual_shows(sandbox):
    env = checkout_settings() | {"HOME": os.path.expanduser("~")}
    printed = sandbox.run("make", "-sC", CHECKOUT, "demo", env=env, timeout=300).stdout
    shown = re.search(r"(?s)\$ sudo make demo\n(.*?)```", (CHECKOUT / "docs/try.md").read_text())[1]
    assert general(printed) == general(shown)
    assert re.search(r"(?s)The job died.*The job finished", printed)
