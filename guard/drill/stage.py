"""A throwaway world for the real client: a work folder, a home, a dummy key and a scripted API."""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from guard.drill.scripted_api import Answer, Request, Script, ScriptedApi, text, tool

Done = subprocess.CompletedProcess[str]

_TIMEOUT = 180


def signed(model: str) -> str:
    """Text that tells which model wrote it."""
    return f"<written by {model}>"


class Stage:
    def __init__(self, client: str, root: Path) -> None:
        self.client = client
        self.root = root.resolve()
        self.work = self.root / "work"
        self.home = self.root / "home"
        self.state = self.home / ".local/state/model-floor"
        self.draft = self.work / "draft.md"
        for folder in (self.work, self.home, self.root / "tmp"):
            folder.mkdir(parents=True)
        self.script: Script = self.write_draft
        self.api = ScriptedApi(lambda request: self.script(request))
        # From scratch, so that no key, gateway or setting of the user's reaches the client.
        self.env = {
            "HOME": str(self.home),
            "TMPDIR": str(self.root / "tmp"),
            "PATH": os.environ.get("PATH", os.defpath),
            "ANTHROPIC_BASE_URL": self.api.url,
            "ANTHROPIC_API_KEY": "unused",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_RETRIES": "3",
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.api.close()

    def write_draft(self, request: Request, model: str | None = None) -> Answer:
        """The usual agent: it writes the draft, then stops."""
        content = signed(model or request.model)
        block = text("done") if request.results else tool("Write", file_path=str(self.draft), content=content)
        return Answer([block], model)

    def call(self, words: Sequence[str | Path], stdin: str = "", cwd: Path | None = None) -> Done:
        return subprocess.run(
            words, cwd=cwd or self.work, env=self.env, input=stdin, capture_output=True, text=True, timeout=_TIMEOUT
        )

    def author(self) -> str | None:
        """The model that wrote the draft, if there is one."""
        match = re.search(signed("(.+?)"), self.draft.read_text()) if self.draft.exists() else None
        return match[1] if match else None
