"""Seeded agents for the scripted API, which sign all that they write."""

import json
import re

from guard.drill.scripted_api import Answer, text, tool
from guard.drill.stage import signed
from tests.support.records import WEAK

STEPS = ("write", "write", "shell", "read", "both", "agents")


class Agent:
    """It takes the given steps, writes its draft, and answers. A subagent writes one file."""

    def __init__(self, work, chance, steps, draft="draft.md", weak_from=None, weak_for=99, reuse_ids=False):
        self.work, self.steps, self.draft, self.reuse_ids = work, [*steps, "draft"], draft, reuse_ids
        self.weak = range(0) if weak_from is None else range(weak_from, weak_from + weak_for)
        self.pauses = [chance.choice((0, 0, 0.05, 0.2)) for _ in range(16)]
        self.chatty = [chance.random() < 0.4 for _ in range(16)]
        self.background = chance.random() < 0.3
        self.files = set()  # that it has asked for
        self.turns = 0

    def __call__(self, request):
        turn, self.turns = self.turns, self.turns + 1
        model = WEAK if turn in self.weak else request.model
        messages = request.body["messages"]
        start = next(index for index, message in enumerate(messages) if re.search("JOB|SUBTASK", json.dumps(message)))
        step = sum(message["role"] == "assistant" for message in messages[start:])
        subtask = re.search(r"SUBTASK (\S+) ", json.dumps(messages[start]))
        plan = [f"file {subtask[1]}"] if subtask else self.steps
        if step >= len(plan):
            return Answer([text(f"All done. {signed(model)}")], model)
        calls = self._calls(plan[step], f"{self.draft}-{step}", model)
        calls = [call | {"id": f"call_{index}"} for index, call in enumerate(calls)] if self.reuse_ids else calls
        preface = [text("Let me see. \N{SLIGHTLY SMILING FACE}")] if self.chatty[turn % 16] else []
        return Answer(preface + calls, model, pause=self.pauses[turn % 16])

    def _calls(self, step, name, model):
        match step.split():
            case ["read"]:
                return [tool("Read", file_path=str(self.work / "missing.txt"))]
            case ["both"]:
                return self._calls("write", name, model) + self._calls("shell", name + "b", model)
            case ["agents"]:
                tasks = (f"SUBTASK {name}-{child}.txt now" for child in range(2))
                return [
                    tool("Agent", description="d", prompt=task, run_in_background=self.background) for task in tasks
                ]
            case ["shell"]:
                self.files.add(f"{name}.txt")
                return [tool("Bash", command=f"echo '{signed(model)}' >{name}.txt")]
            case ["file", name]:
                pass
            case [kind]:
                name = self.draft if kind == "draft" else f"{name}.txt"
        self.files.add(name)
        return [tool("Write", file_path=str(self.work / name), content=signed(model))]


def some_steps(chance):
    return chance.choices(STEPS, k=chance.randrange(4))
