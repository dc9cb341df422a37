"""The status page of a real daemon, as Chromium reads it."""

import re
from html.parser import HTMLParser

from shmguard.publish.page import MOST_MOUNTS
from support import scene
from support.browser import chromium
from support.daemon import Daemon
from support.host import ALICE, BOB
from support.waiting import wait_for


class Document(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data + " "


def test_the_page_shows_totals_and_no_name_can_add_markup(make_sandbox):
    sandbox = make_sandbox(pid_namespace=True)
    daemon = Daemon(sandbox, path=None)
    scene.hostile_tenant(sandbox, BOB, own_mount="16m")
    uses = ("--hold", "evil-a", "48", "--hold", "evil-b", "8", "--idle", "evil-c", "4")
    scene.tenant(sandbox, "evil", *uses, uid=ALICE, cgroup=scene.slurm(ALICE, 4211))
    scene.remove_as_root(sandbox, "evil-b")
    daemon.wait_for_incident("foreign_unlink")
    wait_for(lambda: sum(m["bytes"]["held"] > 0 for m in daemon.cli_json("status")["mounts"]) == 2)

    html = chromium(sandbox, f"http://127.0.0.1:{daemon.port}/", "--dump-dom")
    page = Document(html)
    for shown in ("held 48.0 MiB", "unlinked 8.0 MiB", "idle 4.0 MiB", "foreign_unlink 1", "Guard"):
        assert shown in page.text
    assert "idle 4.0 MiB not open" in page.text
    assert re.search(r"holders counted \d+ s ago", page.text)
    assert page.text.index("12.0 MiB of 16.0 MiB") < page.text.index("60.0 MiB of 256.0 MiB")
    assert page.tags.count("polyline") == 2
    assert ("style", "width:18.75%;background:var(--held)") in page.attributes
    assert ("http-equiv", "refresh") in page.attributes

    assert "unit:<img src=x onerror=a()>\"'[red]\\x1b[5m漢\\xff.service" in page.text
    assert not {"img", "script", "link"} & set(page.tags)
    assert "evil" not in html
    links = [value for name, value in page.attributes if name in ("href", "src")]
    assert links == ["metrics", "healthz", "runbook"]
    assert [daemon.get(f"/{link}")[0] for link in links] == [200, 200, 200]


def test_the_page_stays_small_with_250_mounts(make_sandbox):
    sandbox = make_sandbox(pid_namespace=True)
    daemon = Daemon(sandbox, path=None, extra=scene.many_mounts(sandbox, 250))
    html = daemon.get("/")[1]
    shown = [int(n) for n in re.findall(r"<bdi>/run/many/(\d+)", html)]
    assert shown == list(range(250, 250 - MOST_MOUNTS, -1))
    assert f"And {250 - MOST_MOUNTS} more" in html
    assert len(html) < 100_000


def test_the_page_says_what_the_daemon_cannot_see_and_needs_no_rich(sandbox):
    sandbox.sh("mkdir /run/absent; echo 'raise ImportError' > /run/absent/rich.py")
    program = sandbox.read("/run/harness/bin/shmguard").replace("= [", "= ['/run/absent', ", 1)
    sandbox.write("/run/absent/shmguard", program, mode=0o755)
    daemon = Daemon(sandbox, uid=ALICE, program="/run/absent/shmguard")
    wait_for(lambda: "Cannot see the open files of" in daemon.get("/")[1])
