"""Rewrites the page that is served at /runbook, so that a node needs no Markdown library."""

import re
from pathlib import Path

from markdown_it import MarkdownIt

SOURCE = Path(__file__).parents[1] / "docs/runbook.md"
PAGE = Path(__file__).parents[1] / "daemon/shmguard/data/runbook.html"
HEAD = """\
<!doctype html><html lang=en><!-- Written by `make generate` from docs/runbook.md. -->
<meta charset=utf-8><title>shmguard runbook</title>
<meta name=viewport content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark }
body { margin: auto; padding: 1rem 1rem 60vh; max-width: 52rem; font: 16px/1.5 system-ui }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #8886 }
code { display: inline-block; padding: 0 .2em; background: #8882 }
li { margin: .3rem 0 }
table { display: block; overflow-x: auto; border-collapse: collapse }
td, th { padding: .3rem .6rem; border: 1px solid #8886; text-align: left }
</style>
"""


def generated():
    body = MarkdownIt().enable("table").render(SOURCE.read_text())
    names = re.findall(r"<h2>(\w+)</h2>", body)
    links = " ·\n".join(f'<a href="#{name.lower()}">{name}</a>' for name in names)
    body = body.replace("<h2>", f"<nav>{links}</nav>\n<h2>", 1)
    body = re.sub(r"<h2>(\w+)</h2>", lambda m: f'<h2 id="{m[1].lower()}">{m[1]}</h2>', body)
    return {PAGE: HEAD + body}


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content)
