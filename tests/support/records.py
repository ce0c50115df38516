import importlib.util
import json
import sys
from pathlib import Path

GUARD = str(Path(sys.executable).with_name("model-floor"))
CLIENTS = {
    "2.1.251": str(Path(__file__).parents[2] / ".clients/oldest/claude_agent_sdk/_bundled/claude"),
    "2.1.358": str(Path(importlib.util.find_spec("claude_agent_sdk").origin).parent / "_bundled/claude"),
}
FLOOR = "claude-opus-5"
WEAK = "claude-haiku-4-5-20251001"


def read_records(paths, event=None):
    records = [json.loads(line) for path in paths for line in path.read_text().splitlines() if line]
    return [record for record in records if event in (None, record["event"])]


class Records:
    """For a class with `state` and `work` folders."""

    def journal(self, event=None):
        return read_records(sorted(self.state.glob("journal/*/*.jsonl")), event)

    def sidecar(self, event=None, artifact="draft.md"):
        return read_records([self.work / f"{artifact}.models.jsonl"], event)

    def switches(self):
        return [(record["source"], record["floor"]) for record in self.journal("switch")]

    def verdicts(self):
        return [record["verdict"] for record in self.journal("seal")]

    def put(self, path, content):
        target = self.work / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(content if isinstance(content, str) else json.dumps(content))
        return target
