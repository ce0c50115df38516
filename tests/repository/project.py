"""A real repository, and runs whose calls are played without a client."""

import json
import os
import subprocess
import time
from contextlib import chdir, contextmanager
from unittest import mock

from click.testing import CliRunner

from guard.artifacts.git_history import may_pick
from guard.artifacts.recorded_text import RecordedTexts
from guard.artifacts.spans import Spans, Watch
from guard.cli import attest, blame, verify
from guard.policy.rules import Maker, Policy
from guard.records.journal import new_run_id
from guard.records.state import StateDir
from guard.records.types import Seal, Served
from guard.repository.committing import commit_records
from guard.repository.recording import Recording

FLOOR, OTHER, WEAK = "claude-opus-5", "claude-opus-5-5", "claude-haiku-4-5"
COMMIT = "git add -A; git commit -qm change"
APP = "".join(f"def step_{n}():\n    return {n}\n\n\n" for n in range(12))
GIT_CONFIG = "[user]\nname = test\nemail = test@example.com\n[init]\ndefaultBranch = main\n"
_TICK = 0.015  # a span is taken to begin a little early, since files are stamped from a coarse clock


class Project:
    """On the branch `night`, with a bare `origin` and a colleague's clone in ../other."""

    def __init__(self, root):
        self.root, self.work, self.state = root, root / "work", StateDir(str(root / "state"))
        self.state.create()
        self.work.mkdir()
        (root / ".gitconfig").write_text(GIT_CONFIG)
        self.put({"app.py": APP, "old.py": "unused = True\n", ".gitignore": "build/\n"})
        self.put({"model-floor.toml": f'floor = "{FLOOR}"\n'})
        self.shell(f"git init -q; {COMMIT}; git clone -q --bare . ../origin; git remote add origin ../origin")
        self.shell("git fetch -q; git clone -q ../origin ../other; git switch -qc night")

    @staticmethod
    def environment(root):
        return mock.patch.dict(os.environ, {"HOME": str(root), "PATH": os.environ["PATH"]}, clear=True)

    def put(self, files):
        for name, content in files.items():
            (self.work / name).parent.mkdir(parents=True, exist_ok=True)
            (self.work / name).write_text(content)

    def shell(self, script):
        done = subprocess.run(["sh", "-ec", script], cwd=self.work, capture_output=True, errors="replace")
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    @contextmanager
    def run(self, verdict=None):
        """As under --git --commit."""
        run = Run(self)
        yield run
        commit_records(run.write_record(verdict), run.id)

    def command(self, name, *arguments, folder="."):
        with chdir(self.work / folder):
            command = {"verify": verify, "blame": blame, "attest": attest}[name].command
            return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)

    def review(self, status, *options, base="origin/main", folder="."):
        """By file, how many changed lines have each verdict."""
        done = self.command("verify", "--diff", base, "--json", *options, folder=folder)
        assert done.exit_code == status, done.output
        return {file["path"]: file["lines"] for file in json.loads(done.stdout)["files"]}

    def blame(self, name, key="model"):
        return [line[key] for line in json.loads(self.command("blame", name, "--json").stdout)]

    def records(self):
        return sorted(path for path in self.work.glob(".model-floor/runs/*.json") if "sigstore" not in path.name)


class Run:
    def __init__(self, project, client="client"):
        time.sleep(_TICK)
        self.project, self.id, self.models = project, new_run_id(), set()
        self.spans = Spans(project.state, self.id)
        self.spans.watch(Watch(client, str(project.work), [], str(project.work)))
        began = time.perf_counter()
        self.recording = Recording(
            str(project.work), Policy([FLOOR]), self.spans, project.state, RecordedTexts(str(project.work))
        )
        self.seconds_to_start = time.perf_counter() - began  # for the benchmark

    @contextmanager
    def call(self, model=FLOOR, target=None, known=True):
        span = self.spans.open(target=target and os.path.realpath(self.project.work / target))
        span.maker = Maker(model) if known else None
        self.recording.before_call(span)
        self.spans.note(span)
        yield
        span.maker, span.weak = Maker(model), model == WEAK
        self.models.add(model)
        self.spans.close(span)

    def bash(self, script, model=FLOOR, known=True):
        self.spans.may_have_picked |= may_pick(script)
        with self.call(model, known=known):
            self.project.shell(script)

    def write(self, name, content, model=FLOOR, known=True):
        time.sleep(_TICK)
        with self.call(model, name, known):
            self.project.put({name: content})
        time.sleep(_TICK)

    def edit(self, name, old, new, model=FLOOR, known=True):
        self.write(name, (self.project.work / name).read_text().replace(old, new, 1), model, known)

    def meanwhile(self, script):
        """Someone else works while the model is thinking."""
        time.sleep(_TICK)
        self.project.shell(script)
        time.sleep(_TICK)

    def write_record(self, verdict=None):
        served = [Served(model, None, 1, model != WEAK) for model in sorted(self.models)]
        verdict = verdict or ("below_floor" if WEAK in self.models else "approved")
        return self.recording.write(Seal(v=1, run_id=self.id, verdict=verdict, floor=[FLOOR], responses=served))
