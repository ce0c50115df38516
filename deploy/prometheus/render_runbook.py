"""Prints docs/runbook.md as a web page. After a change to it, save the output as pages/runbook.html."""

import re
from pathlib import Path

from markdown_it import MarkdownIt

HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>model-floor runbook</title>
<style>
body { font: 1rem/1.5 sans-serif; max-width: 50rem; margin: auto; padding: 1rem }
pre { overflow: auto } th, td { text-align: left; vertical-align: top; padding: .25rem .5rem }
h2:target { background: #ffe9a8 }
</style>
"""

body = MarkdownIt().enable("table").render((Path(__file__).parents[2] / "docs/runbook.md").read_text())
print(HEAD + re.sub(r"<h2>(\w+)", lambda match: f'<h2 id="{match[1].lower()}">{match[1]}', body), end="")
