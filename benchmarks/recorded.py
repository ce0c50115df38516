"""Transcripts as the real client writes them, with all its bookkeeping lines."""

import random
import re
import shutil
import sysconfig
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from guard.drill.scripted_api import Answer, text, tool
from tests.support.job import Job, in_turn
from tests.support.records import CLIENTS, FLOOR

_ID_START = re.compile(r'(?<=")(msg_|req_)?[0-9a-f]{8}(?=-[0-9a-f]{4}-|[0-9a-f]{8,}")')


def record(calls: int) -> str:
    """One session that reads, prints and writes parts of Python's own library."""
    chance, sources = random.Random(calls), sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    with tempfile.TemporaryDirectory() as root, Job(CLIENTS["2.1.358"], Path(root)) as job:
        answers = []
        for source in chance.sample(sources, calls):
            path, lines = shutil.copy(source, job.work), chance.choice((10, 50, 400))
            read, shown = tool("Read", file_path=path, limit=lines), tool("Bash", command=f"head -{lines} {path}")
            written = tool("Write", file_path=f"{path}.md", content=source.read_text()[:3000])
            answers.append(Answer([text("Now the next file."), chance.choice((read, read, shown, shown, written))]))
        job.script = in_turn(*answers)
        job.call(job.claude("go", "--model", FLOOR))
        return next(job.home.glob(".claude/projects/*/*.jsonl")).read_text()


def copier(calls: int) -> Callable[[Path, int, str], Counter[str]]:
    """It writes that session again, with other IDs and the given model, and returns its responses."""
    # The scripted API names no request, and without that name ccusage counts a response once for each line.
    session = re.sub(r'"message":\{"id":"msg_(\w+)"', r'"requestId":"req_\1",\g<0>', record(calls))
    session = _ID_START.sub(r"\1<ID>", session)

    def write(path: Path, number: int, model: str) -> Counter[str]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(session.replace("<ID>", f"{number:08x}").replace(FLOOR, model))
        return Counter({model: calls + 1})

    return write
