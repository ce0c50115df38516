"""One seeded trial on the real client. Each raises AssertionError if a promise was broken."""

import json
import random
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import guard
from guard.drill.scripted_api import Answer, text, tool
from guard.drill.stage import signed
from tests.campaign.agents import Agent, some_steps
from tests.campaign.faults import FAULTS, processes, send
from tests.support.job import STREAM, Job, prompts
from tests.support.records import CLIENTS, FLOOR, WEAK
from tests.support.session import is_guard_process, wait_until

FORMATS = ((), ("--output-format", "json"), ("--output-format", "stream-json", "--verbose"))
OWN_CLOCK = """import time
__version__ = "trial"
time.time = lambda real=time.time: real() + float(open({!r}).read())
"""
SET_UPS = (("2.1.251", "transcript"), ("2.1.358", "transcript"), ("2.1.358", "relay"), ("2.1.358", "relay"))
TOOLS = ("--allowedTools", "Bash")


class Trial(Job):
    def __init__(self, root, seed):
        self.chance = random.Random(seed)
        self.version, witness = self.chance.choice(SET_UPS)
        super().__init__(CLIENTS[self.version], root)
        self.mounts = []
        self.witness = witness
        self.env["TMPDIR"] = tempfile.mkdtemp(dir="/tmp")  # short, so that the trial has its own folder of sockets
        self.set_policy('artifacts = ["draft.md"]\ngate_deadline = "8s"')
        self.victim = self.put("../victim", "untouched")

    def __exit__(self, *error):
        for pid in processes(self):
            send(pid, signal.SIGKILL)
        for path in reversed(self.mounts):
            subprocess.run(["umount", "--lazy", path], check=True)
        shutil.rmtree(self.env["TMPDIR"], ignore_errors=True)
        super().__exit__(*error)

    def set_policy(self, more):
        self.put("model-floor.toml", f'floor = "{FLOOR}"\nwitness = "{self.witness}"\n{more}')

    def mount(self, path, *options):
        path.mkdir(parents=True, exist_ok=True)
        subprocess.run(["mount", *options, path], check=True)
        self.mounts.append(path)

    def own_tool(self):
        """The tool behind links of its own, so that a fault can delete it or set its clock."""
        package = self.put(
            "../tool/packages/guard/__init__.py", OWN_CLOCK.format(str(self.put("../clock", "0")))
        ).parent
        for part in Path(guard.__path__[0]).iterdir():
            if not part.name.startswith(("__init__", "__pycache__")):
                (package / part.name).symlink_to(part)
        (self.root / "tool/bin").mkdir()
        (self.root / "tool/bin/python").symlink_to(Path(sys.executable).resolve())
        path = f"PYTHONPATH={self.root}/tool/packages:{sysconfig.get_path('purelib')}"
        return ["env", path, str(self.root / "tool/bin/python"), "-m", "guard"]

    def counters(self):
        done = self.guard("exporter", "--once")
        assert done.returncode == 0, f"the exporter failed: {done.stderr}"
        return {name: float(value) for name, value in re.findall(r"^(\w+_total\{.*\}) (.*)", done.stdout, re.MULTILINE)}

    def journal_lines(self):
        return [line for path in self.state.glob("journal/*/*.jsonl") for line in path.read_bytes().split(b"\n")[:-1]]

    def weak_files(self):
        return [
            path.name
            for path in self.work.iterdir()
            if path.is_file() and signed(WEAK) in path.read_text(errors="replace")
        ]


def fault_trial(root, seed, name):
    """Returns whether the fault struck, and how the run ended."""
    with Trial(root, seed) as trial:
        chance, own_tool = trial.chance, trial.own_tool()
        steps = some_steps(chance)
        weak_from = chance.randrange(len(steps) + 2) if chance.random() < 0.75 else None
        agent = Agent(trial.work, chance, steps, weak_from=weak_from, weak_for=chance.choice((1, 99)))
        wrapped = name == "kill_run" or chance.random() < 0.7
        _prepare(trial, name)
        if not wrapped:
            assert trial.call([*own_tool, "install"]).returncode == 0
        words = [
            *([*own_tool, "run", "--"] if wrapped else []),
            *trial.claude("JOB", "--model", FLOOR, *chance.choice(FORMATS), *TOOLS),
        ]
        struck, before, output = _run_and_strike(trial, words, agent, FAULTS[name])
        if not wrapped:  # the guard process seals for a client that was killed
            wait_until(lambda: not any(map(is_guard_process, processes(trial).values())), seconds=30)
        status, verified = trial.process.returncode, trial.verify() == 0

        never_loaded = name == "deleted_package" and not trial.api.requests
        assert never_loaded or "Traceback" not in output[1], output[1]
        assert not (verified and "draft.md" in trial.weak_files()), "a weak draft verifies"
        assert not (wrapped and signed(WEAK) in _delivered(output[0], words)), "a weak answer was delivered"
        # A response that the upstream cut short may have reached nobody.
        is_whole = not name.startswith(("upstream_resets", "upstream_sends"))
        assert not (wrapped and status == 0 and WEAK in trial.api.served and is_whole), "a weak run exited 0"
        assert not (wrapped and status == 0 and _holds_weak_turn(trial)), "an approved run went on from a weak turn"
        # 2.1.251 fails open if the hook's shell is killed. The seal then has to catch it, as asserted above.
        fails_open = trial.version == "2.1.251" and name in ("kill_hook_and_its_shell", "sigterm")
        assert fails_open or not trial.weak_files(), f"a weak model wrote {trial.weak_files()}"
        assert trial.victim.read_text() == "untouched", "records went through a link"
        lines = trial.journal_lines()
        assert set(trial.acknowledged) <= set(lines), "a record was lost"
        if wrapped and status == 0 and name != "vanished_state":
            calls = b"".join(line for line in lines if b'"event":"call"' in line)
            assert b'"draft.md"' in calls, "an approved run's call is not in the journal"
            assert any(b'"event":"seal"' in line for line in lines), "an approved run has no seal"
        # With its journal gone a pipeline has no series, which Prometheus does not take for a fall.
        after = (before if name == "vanished_state" else {}) | trial.counters()
        assert all(after.get(series, -1) >= value for series, value in before.items()), f"fell: {before} to {after}"
        wait_until(lambda: not any(map(is_guard_process, processes(trial).values())), seconds=30)
        if name == "sigterm":
            wait_until(lambda: not processes(trial), seconds=30)
        return struck, f"{trial.witness}, exit {status}" if wrapped else "installed", bool(trial.weak_files())


def _holds_weak_turn(trial):
    return any(request.mentions(signed(WEAK)) for request in trial.api.requests)


def _prepare(trial, name):
    if name == "full_disk":
        trial.disk = trial.chance.choice((trial.state, trial.state, trial.home / ".claude", trial.work))
        policy = (trial.work / "model-floor.toml").read_text()
        trial.mount(trial.disk, "-t", "tmpfs", "-o", "size=4m", "tmpfs")
        trial.put("model-floor.toml", policy)


def _run_and_strike(trial, words, agent, fault):
    """The fault comes a moment after one of the agent's requests, which waits for the first look at the counters."""
    turn, delay = trial.chance.randint(0, min([len(agent.steps), *agent.weak[:1]])), trial.chance.uniform(0, 0.25)
    due, before = threading.Event(), {}
    if trial.chance.random() < 0.15:  # or while the run is starting
        due.set()
        delay *= 4

    def script(request):
        if agent.turns >= turn and not due.is_set():
            before.update(trial.counters())
            due.set()
        return agent(request)

    trial.script = script
    with (trial.root / "out").open("w+") as stdout, (trial.root / "err").open("w+") as stderr:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        trial.process = subprocess.Popen(words, cwd=trial.work, env=trial.env, **pipes)
        wait_until(lambda: due.is_set() or trial.process.poll() is not None)
        time.sleep(delay)
        trial.acknowledged = trial.journal_lines()
        struck = trial.process.poll() is None and fault(trial)
        trial.process.wait(120)
        wait_until(lambda: not any(words[0] == trial.client for words in processes(trial).values()))
    return struck, before, [(trial.root / name).read_text(errors="replace") for name in ("out", "err")]


def _delivered(stdout, words):
    if "stream-json" not in words:
        return stdout
    return "".join(line for line in stdout.splitlines() if '"type":"result"' in line)


def crowd_trial(root, seed, runs=20):
    """Runs at once in one folder and on one glob, with parallel subagents. Some go weak, and must not hurt the rest."""
    with Trial(root, seed) as trial:
        trial.set_policy('artifacts = ["*.md"]')
        agents = [
            Agent(trial.work, trial.chance, ["agents", *some_steps(trial.chance)[:1]], f"post{number}.md", weak_from)
            for number, weak_from in enumerate(trial.chance.choice((None, None, 1, 3)) for _ in range(runs))
        ]
        trial.script = lambda request: agents[
            int(re.search(r"post(\d+)\.md", json.dumps(request.body["messages"]))[1])
        ](request)
        with ThreadPoolExecutor(runs) as pool:
            ends = list(
                pool.map(lambda agent: trial.run(f"JOB {agent.draft}", "--model", FLOOR, *TOOLS, policy=()), agents)
            )
        assert not trial.weak_files(), f"a weak model wrote {trial.weak_files()}"
        for agent, done in zip(agents, ends, strict=True):
            assert done.returncode == (3 if agent.weak else 0), done.stderr
            assert (trial.verify(agent.draft) == 0) == (not agent.weak), agent.draft
            if not agent.weak:
                (seal,) = trial.sidecar("seal", agent.draft)
                assert seal["run_id"] in done.stderr, "a run claimed another's file"
        assert sum(value for name, value in trial.counters().items() if "runs_total" in name) == runs


def streams_trial(root, seed, streams=50):
    """Subagents that all stream at once through one relay. In every other trial, one of them goes weak."""
    with Job(CLIENTS["2.1.358"], root) as job:
        job.env |= dict.fromkeys(("CLAUDE_CODE_MAX_TOOL_USE_CONCURRENCY", "CLAUDE_CODE_MAX_CONCURRENT_SUBAGENTS"), "99")
        weak, together = seed % streams if seed % 2 else None, threading.Barrier(streams)

        def script(request):
            if not (task := re.search(r"SUBTASK (\d+)", json.dumps(request.body["messages"][0]))):
                calls = [
                    tool("Agent", description="d", prompt=f"SUBTASK {n}", run_in_background=False)
                    for n in range(streams)
                ]
                return {0: Answer(calls), streams: job.writing()}.get(len(request.results), Answer([text("done")]))
            if request.results:
                return Answer([text("done")])
            together.wait(120)
            model = WEAK if int(task[1]) == weak else FLOOR
            return Answer(job.writing(f"{task[1]}.txt", model).blocks, model, pause=0.5)

        job.script = script
        done = job.run("JOB", "--model", FLOOR)
        written = [path.read_text() for path in job.work.glob("*.txt")]
        assert (together.broken, done.returncode) == (False, 0 if weak is None else 3), done.stderr
        assert signed(WEAK) not in written
        assert weak is not None or (len(written), len(job.journal("call"))) == (streams, 2 * streams + 1)


def healthy_trial(root, seed):
    with Trial(root, seed) as trial:
        chance = trial.chance
        trial.set_policy('artifacts = ["draft.md", "*.txt"]')
        agent = Agent(trial.work, chance, some_steps(chance), reuse_ids=chance.random() < 0.2)
        arguments = ["--model", chance.choice((FLOOR, "opus", "claude-opus-5[1m]", "claude-opus-5-5")), *TOOLS]
        if chance.random() < 0.25:
            arguments += ["--resume", trial.earlier_session(WEAK), *chance.choice(((), ("--fork-session",)))]
        overloaded = "claude-opus-5-5" if arguments[1] == "claude-opus-5-5" and chance.random() < 0.5 else None
        arguments += ["--fallback-model", FLOOR if overloaded else "haiku"] if arguments[1] != FLOOR else []
        if chance.random() < 0.3:
            own = [{"hooks": [{"type": "command", "command": "sleep 0.05"}]}]
            trial.put(".claude/settings.json", {"hooks": {chance.choice(("PreToolUse", "Stop", "SessionEnd")): own}})
        trial.script = lambda request: Answer(status=404) if request.model == overloaded else agent(request)
        arguments, stdin = chance.choice(
            [(["JOB", *arguments, *form], "") for form in FORMATS]
            + [(arguments, "JOB"), ([*arguments, *STREAM], prompts("JOB"))]
        )
        how = chance.choice(("run", "run", "installed", "both"))
        for scope in chance.choice((["local"], ["local", "user"])) if how != "run" else ():
            trial.guard("install", "--scope", scope)
        done = (
            trial.call(trial.claude(*arguments), stdin)
            if how == "installed"
            else trial.run(*arguments, policy=(), stdin=stdin)
        )
        assert (done.returncode, "All done" in done.stdout) == (0, True), done.stderr
        disturbed = [record for event in ("halt", "denial", "error") for record in trial.journal(event)]
        assert not disturbed, disturbed
        assert set(trial.verdicts()) == {"approved"}, trial.journal("seal")
        verified = trial.guard("verify", *agent.files)
        assert verified.returncode == 0, verified.stdout
        counted = sum(sum(record["responses"].values()) for record in trial.journal("usage"))
        assert counted == len(trial.api.served), f"{counted} responses counted of {len(trial.api.served)}"
        assert overloaded or not trial.switches(), trial.journal("switch")
        return how if how == "installed" else f"{how}, {trial.witness}"
