"""The shipped workflow and the action under `act`, with small local actions in place of the outside ones."""

import json
import shutil
import sys

import pytest
import yaml

from guard.drill.scripted_api import Answer, text
from tests.jobs.downloads import typescript_sdk, wheels
from tests.metrics.servers import ROOT, output_of, program, pushgateway, scrape
from tests.support.job import in_turn
from tests.support.records import FLOOR, WEAK

WORKFLOW = ROOT / "deploy/github-actions.yml"
ACTION = "OWNER/model-floor@COMMIT"
SHIPPED = ("action.yml", "pyproject.toml", "requirements.lock", "README.md", "LICENSE")

# As claude-code-action does: the executable's folder goes first on PATH, and the first result ends the session.
HOST = """
import { dirname } from "node:path";
const { query } = await import(process.env.TYPESCRIPT_SDK);
const executable = process.env.EXECUTABLE;
const env = { ...process.env, PATH: `${dirname(executable)}:${process.env.PATH}` };
const options = { pathToClaudeCodeExecutable: executable, env, model: "claude-opus-5", permissionMode: "acceptEdits" };
for await (const message of query({ prompt: "write", options })) {
  if (message.type === "result") {
    process.exitCode = message.is_error ? 1 : 0;
    break;
  }
}
"""
HOST_STEP = 'node "$GITHUB_ACTION_PATH/host.mjs"'
# A runner that times a step out ends its shell and nothing else. act would take a minute, and end the rest too.
TIMED_OUT_STEP = f"""
setsid {HOST_STEP} </dev/null &>/dev/null &
while kill -0 $! && [ ! -e "$HOME/asked" ]; do sleep 0.1; done
kill $$
"""


@pytest.fixture(scope="module")
def runner_temp(tmp_path_factory):
    """Shared, so that the action installs itself only once."""
    return tmp_path_factory.mktemp("runner")


@pytest.fixture
def job(newest_job, runner_temp):
    job = newest_job
    job.runner_temp = runner_temp
    job.env |= {"MODEL_FLOOR_STATE_DIR": str(job.state), "TYPESCRIPT_SDK": str(typescript_sdk())}
    job.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels()), "PIP_COMPILE": "0"}
    job.put("venv.py", "raise SystemExit('the checkout must not shadow a module')")
    job.commit()
    return job


def local_action(job, name, script):
    step = {"shell": "bash", "run": script, "env": {"EXECUTABLE": "${{ inputs.path_to_claude_code_executable }}"}}
    action = {"name": name, "inputs": {"path_to_claude_code_executable": {}}}
    job.put(f"../{name}/action.yml", action | {"runs": {"using": "composite", "steps": [step]}})


def act(job, name, *options, host=HOST_STEP, **inputs):
    """Runs one job of the workflow in the work folder. `inputs` are added to the action's first step."""
    product = job.root / "product"
    shutil.copytree(ROOT / "guard", product / "guard", ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    for file in SHIPPED:
        shutil.copy(ROOT / file, product)
    job.put("../host/host.mjs", HOST)
    local_action(job, "host", host)
    local_action(job, "upload", 'cp -r drafts "$HOME/uploaded"')
    local_action(job, "checkout", f'cp -a "{job.work}/." .')
    places = {ACTION: "product", "anthropics/claude-code-action@v1": "host", "actions/upload-artifact@v4": "upload"}
    places["local/checkout@v5"] = "checkout"  # act has its own way with the real name, which leaves .git behind
    workflow = yaml.safe_load(WORKFLOW.read_text().replace("actions/checkout", "local/checkout"))
    workflow["on"] = workflow.pop(True)  # YAML reads the word as a boolean
    steps = workflow["jobs"][name]["steps"]
    steps[1]["with"] |= {"python": sys.executable} | inputs
    for step in (step for step in steps if step.get("uses") == ACTION):
        step["env"] = {"RUNNER_TEMP": str(job.runner_temp)}
    steps += [{"run": "model-floor --version && claude --version"}] if name == "draft" else []
    words = [program("act"), *options, "--job", name, "--workflows", job.put("../workflow.yml", workflow)]
    words += ["--platform", "ubuntu-latest=-self-hosted", "--action-offline-mode", "--no-cache-server"]
    words += [
        "--container-daemon-socket",
        "-",
        "--artifact-server-addr",
        "127.0.0.1",
        "--secret",
        "GITHUB_TOKEN=unused",
    ]
    words += [f"--local-repository={action}={job.root / folder}" for action, folder in places.items()]
    return job.call(words)


def write_post(job, model):
    post = job.writing(model=model, input={"file_path": "drafts/post.md", "content": "today"})
    job.script = in_turn(post)


def draft(job, **options):
    with pushgateway() as address:
        done = act(job, "draft", "workflow_dispatch", "--secret", f"PUSHGATEWAY_URL=http://{address}", **options)
        return done, scrape(address)


def test_actionlint_accepts_the_workflow():
    assert output_of(program("actionlint"), WORKFLOW) == ""


def test_no_input_is_pasted_into_a_shell_step():
    steps = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    assert [step["name"] for step in steps if "${{" in step["run"]] == []


def test_a_healthy_draft_is_uploaded_with_its_sidecar(job):
    write_post(job, FLOOR)
    done, metrics = draft(job, artifacts="drafts/*.md\nnotes, $(touch $HOME/ran)/*.{md,txt}\n")
    assert (done.returncode, job.verdicts()[-1:]) == (0, ["approved"]), done.stdout + done.stderr
    assert (job.verify(job.home / "uploaded/post.md"), (job.home / "ran").exists()) == (0, False)
    assert metrics("runs_total", pipeline="blog", verdict="approved") == 1
    assert metrics("expect_every_seconds") == 26 * 3600


def test_a_weak_draft_fails_the_job_and_is_reported(job):
    write_post(job, WEAK)
    done, metrics = draft(job, client=job.client)
    assert (done.returncode, (job.home / "uploaded").exists()) == (1, False)
    assert metrics("runs_total", pipeline="blog", verdict="below_floor") == 1, done.stdout + done.stderr


def test_a_step_that_times_out_is_sealed_and_reported(job):
    def stall(_):
        (job.home / "asked").touch()
        return Answer([text("slow")], pause=150)

    job.script = stall
    done, metrics = draft(job, host=TIMED_OUT_STEP)
    assert (done.returncode, job.verdicts()) == (1, ["failed"]), done.stdout + done.stderr
    assert metrics("runs_total", pipeline="blog", verdict="failed") == 1


@pytest.mark.parametrize(("model", "verdict"), [(FLOOR, "approved"), (WEAK, "below_floor")])
def test_a_pull_request_is_judged_in_the_summary(job, model, verdict):
    base = job.call(["git", "rev-parse", "HEAD"]).stdout.strip()
    job.script = lambda request: job.write_draft(request, model)
    job.run("write", policy=("--floor", FLOOR, "--mode", "observe", "--git"))
    job.put("by-hand.md", "a fix")
    job.commit()
    event = job.put("../event.json", {"pull_request": {"base": {"sha": base}}})
    done = act(job, "review", "pull_request", "--eventpath", event, "--json")
    summaries = [
        line["content"] for line in map(json.loads, done.stdout.splitlines()) if line.get("command") == "summary"
    ]
    assert done.returncode == (verdict != "approved"), done.stdout + done.stderr
    assert f"### model-floor: {verdict}" in "".join(summaries)
