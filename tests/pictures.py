"""Makes the picture in docs/images from a scene on a test node. Run it as root."""

import io
import shutil
import sys
import time

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from support.browser import chromium
from support.cache import CHECKOUT
from support.host import ALICE, BOB, CAROL
from support.node import Node
from support.sandbox import Sandbox
from support.scene import remove_as_root, slurm, tenant
from support.tmux import Tmux

IMAGES = CHECKOUT / "docs/images"
HISTORY_SECONDS = float(sys.argv[1]) if sys.argv[1:] else 130
COLOURS = ["000000", "f26d6d", "3fb97a", "e3b341", "6f93f5", "c584ea", "45c4d8", "d5dae1"]
THEME = TerminalTheme((22, 26, 33), (213, 218, 225), [tuple(bytes.fromhex(c)) for c in COLOURS])
# DejaVu Sans Mono is 8 pixels wide at this size.
TERMINAL = (
    "<meta charset=utf-8><body style='margin:10px;color:{foreground};background:{background}'>"
    "<pre style=\"margin:0;font:13.288px/16px 'DejaVu Sans Mono'\">{code}</pre>"
)


def stage(node):
    node.run("mount", "-o", "remount,size=2g", "/dev/shm")
    node.install_shmguard({"guard": {"mode": "protect"}, "leaks": {"min_age": "10s"}})

    def job(number, uid, line, **options):
        return tenant(node, *line.split(), uid=uid, cgroup=slurm(uid, number), **options)

    job(4211, ALICE, "python --hold nccl-Xq3fTz 96 --unlinked nccl-b81KdA 240")
    job(4211, ALICE, "pt_data_worker --churn 120 --swell 380")
    job(4211, ALICE, "pt_data_worker --churn 90 --hold psm_5c1e09af 64")
    job(4230, BOB, "raylet --unlinked plasmaR7wq2L 150 --idle tokens.arrow 180")
    job(4236, CAROL, "vllm --hold psm_9d27b3e0 130 --churn 20 --swell 100", own_mount="256m")
    job(4240, BOB, "python --hold psm_0b44c7d1 20 --churn 40 --swell 120", own_mount="512m")
    job(4198, CAROL, "python --hold psm_77aa01fe 140").kill()
    time.sleep(HISTORY_SECONDS / 2)
    node.log_in_and_out(ALICE)
    remove_as_root(node, "nccl-Xq3fTz")
    time.sleep(HISTORY_SECONDS / 2)


def terminal_html(node, columns, lines):
    terminal = Tmux(node, columns, lines)
    terminal.start("shmguard", "top")
    terminal.wait_for_text("INCIDENT")
    console = Console(file=io.StringIO(), record=True, width=columns)
    console.print(Text.from_ansi(terminal.screen(colours=True)), soft_wrap=True)
    return console.export_html(theme=THEME, code_format=TERMINAL, inline_styles=True)


def photograph(sandbox, name, html, width, height):
    page, picture = sandbox.scratch / f"{name}.html", sandbox.scratch / f"{name}.png"
    page.write_text(html)
    chromium(sandbox, page.as_uri(), f"--screenshot={picture}", f"--window-size={width},{height}")
    shutil.copy(picture, IMAGES)


def main():
    with Node() as node:
        stage(node)
        html = terminal_html(node, 80, 24)
    with Sandbox() as sandbox:
        photograph(sandbox, "top-80", html, 8 * 80 + 20, 16 * 24 + 20)


if __name__ == "__main__":
    main()
