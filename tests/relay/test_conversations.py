"""Whose response it is, as the relay tells: switches, agents with a floor of their own, helpers and effort."""

import json

import pytest

from guard.drill.scripted_api import Answer, text, tool
from tests.support.job import in_turn
from tests.support.providers import stage_on
from tests.support.records import FLOOR, WEAK
from tests.support.wire import Upstream, fallback, stream, whole

with_and_without_hooks = pytest.mark.parametrize("flags", [(), ("--bare",)], ids=["hooks", "bare"])
NEWER = "claude-opus-5-5"
NO_HOOKS = ("--managed-settings", '{"allowManagedHooksOnly":true}')
FETCHING = ("--allowedTools", "WebFetch,Bash", "--settings", '{"skipWebFetchPreflight":true}')


def two_turns(request, model=None):
    return Answer([text("done") if request.results else tool("Bash", command="touch draft.md")], model)


def switches(job):
    return [(each["source"], each["from"], each["to"]) for each in job.journal("switch")]


@with_and_without_hooks
@pytest.mark.parametrize(("model", "status"), [(WEAK, 3), (NEWER, 0)])
def test_a_swap_counts_once_as_silent(job, flags, model, status):
    job.script = lambda request: two_turns(request, model)
    assert job.run("go", "--model", FLOOR, *flags).returncode == status
    assert switches(job) == [("silent", FLOOR, model)]


@with_and_without_hooks
@pytest.mark.parametrize(("model", "status"), [(WEAK, 3), (NEWER, 0)])
def test_a_fallback_after_an_error_counts_once_as_auto(job, flags, model, status):
    job.script = lambda request: Answer(status=404) if request.model == FLOOR else two_turns(request)
    assert job.run("go", "--model", FLOOR, "--fallback-model", model, *flags).returncode == status
    assert switches(job) == [("auto", FLOOR, model)]


@with_and_without_hooks
@pytest.mark.parametrize(("floor", "status"), [(FLOOR, 3), ("claude-opus-4", 0)])
def test_a_safeguard_fallback_counts_once_as_auto(job, flags, floor, status):
    job.script = lambda request: Answer([text("no")], refusal=True) if request.model == FLOOR else two_turns(request)
    assert job.run("go", "--model", FLOOR, *flags, policy=("--floor", floor)).returncode == status
    assert switches(job) == [("auto", FLOOR, job.api.requests[-1].model)]


@with_and_without_hooks
def test_a_handover_counts_once_as_auto(job, flags):
    job.script = in_turn(Answer([text("so far"), fallback(FLOOR, WEAK), text("the rest")]))
    assert job.run("go", "--model", FLOOR, *flags).returncode == 3
    assert switches(job) == [("auto", FLOOR, WEAK)]


@with_and_without_hooks
def test_a_resume_onto_a_weak_model_counts_once_as_resume(job, flags):
    job.script = two_turns
    assert job.run("go", "--resume", job.earlier_session(WEAK), *flags).returncode == 3
    assert job.switches() == [("resume", "below")]


def checker(job):
    """Haiku may check links, and run commands to do so."""
    job.put("model-floor.toml", '[agents]\nlink-check = { floor = "haiku", tools = ["Bash"] }')
    job.put(".claude/agents/link-check.md", f"---\nname: link-check\ndescription: d\nmodel: {WEAK}\n---\nCheck.\n")
    job.put(".claude/agents/other.md", f"---\nname: other\ndescription: d\nmodel: {WEAK}\n---\nCheck.\n")


def as_subagent(job, agent):
    return tool("Agent", description="d", prompt="check", subagent_type=agent, run_in_background=False)


def as_skill(job, agent):
    job.forking_skill(f"agent: {agent}\n")
    return tool("Skill", skill="draft")


def as_workflow(job, agent):
    meta = "export const meta = { name: 'check', description: 'd' }"
    return tool("Workflow", script=f"{meta}\nreturn await agent('check', {{ agentType: '{agent}' }})")


def run_checker(job, start, agent, *flags):
    checker(job)
    job.put("draft.md", "by a person")
    parent = in_turn(Answer([start(job, agent)]))
    child = in_turn(Answer([tool("Bash", command="touch checked"), *job.writing(model=WEAK).blocks]))
    job.script = lambda request: (child if request.model == WEAK else parent)(request)
    return job.run("go", "--model", FLOOR, "--allowedTools", "Skill,Workflow,Bash", *flags)


each_kind_of_agent = pytest.mark.parametrize("start", [as_subagent, as_skill, as_workflow])


@each_kind_of_agent
def test_an_agents_exception_holds_as_far_as_it_was_granted(job, start):
    done = run_checker(job, start, "link-check")
    assert (done.returncode, (job.work / "checked").exists(), job.author()) == (0, True, None), done.stderr
    served = {(each["model"], each["agent"]) for each in job.journal("seal")[-1]["responses"]}
    assert (served, job.switches()) == ({(FLOOR, None), (WEAK, "link-check")}, [])


@each_kind_of_agent
@pytest.mark.parametrize(("agent", "flags"), [("other", ()), ("link-check", NO_HOOKS)], ids=["other agent", "no gate"])
def test_it_holds_for_no_other_agent_and_not_without_the_gate(job, start, agent, flags):
    done = run_checker(job, start, agent, *flags)
    assert (done.returncode, (job.work / "checked").exists(), job.author()) == (3, False, None), done.stderr


def test_nor_for_a_slash_command_that_forks_since_its_answer_is_the_runs(job):
    job.put("model-floor.toml", '[agents]\nlink-check = { floor = "haiku" }')
    job.put(".claude/agents/link-check.md", "---\nname: link-check\ndescription: d\n---\nCheck.\n")
    job.forking_skill("agent: link-check\n")
    job.script = lambda request: two_turns(request, WEAK if request.results else FLOOR)
    done = job.run("/draft", "--model", FLOOR, "--allowedTools", "Bash")
    assert (done.returncode, done.stdout, job.switches()) == (3, "", [("silent", "below")]), done.stderr


def fetching():
    return Answer([tool("WebFetch", url="https://other.example/hello", prompt="what is it?")])


def test_a_weak_helper_that_reads_a_page_halts_nothing(job):
    stage_on(job, "anthropic")
    job.script = in_turn(fetching(), job.writing())
    done = job.run("go", "--model", FLOOR, *FETCHING)
    assert (done.returncode, job.switches()) == (0, []), done.stderr
    assert ["haiku" in each.model for each in job.api.helper_requests if each.mentions("what is it?")] == [True]


def test_nor_does_one_that_writes_a_title(job):
    stage_on(job, "anthropic")
    asking = {"subtype": "generate_session_title", "description": "a post about relays", "persist": False}
    lines = [{"type": "control_request", "request_id": "1", "request": asking}]
    lines.append({"type": "user", "message": {"role": "user", "content": "write"}})
    formats = ("--input-format", "stream-json", "--output-format", "stream-json", "--verbose")
    done = job.run("--model", FLOOR, *formats, stdin="".join(json.dumps(line) + "\n" for line in lines))
    assert (done.returncode, job.switches()) == (0, []), done.stderr
    assert any("haiku" in each.model for each in job.api.helper_requests)


@pytest.mark.parametrize(("model", "may_write"), [(WEAK, False), (FLOOR, True)])
def test_a_hooks_agent_halts_nothing_and_below_the_floor_only_reads(job, model, may_write):
    hook = {"type": "agent", "prompt": "CHECK-THE-DRAFT", "model": model}
    job.put(".claude/settings.json", {"hooks": {"Stop": [{"hooks": [hook]}]}})
    checking = in_turn(Answer([tool("Bash", command="touch checked")]), Answer([tool("StructuredOutput", ok=True)]))
    job.script = lambda request: (checking if request.mentions("CHECK-THE-DRAFT") else job.write_draft)(request)
    done = job.run("write", "--model", FLOOR, "--allowedTools", "Bash")
    assert (done.returncode, job.verify(), (job.work / "checked").exists()) == (0, 0, may_write), done.stderr
    assert (job.api.served.count(model), job.switches()) == (4 if may_write else 2, [])


def nearly_full():
    return Answer([tool("Bash", command="true")], input_tokens=990_000)


@pytest.mark.parametrize("model", [FLOOR, NEWER])
def test_under_an_effort_floor_a_compaction_a_subagent_and_a_fetch_are_approved(job, model):
    stage_on(job, "anthropic")
    delegating = Answer([as_subagent(job, "general-purpose")])
    summary = Answer([text("<summary>so far</summary>")])
    job.script = in_turn(
        delegating, Answer([text("done")]), fetching(), nearly_full(), summary, job.writing(model=model)
    )
    done = job.run("go", "--model", model, "--effort", "high", *FETCHING, options=("--effort", "high"))
    sent = {(each.headers["x-claude-code-request-class"], each.effort) for each in job.api.requests}
    assert sent == {("main", "high"), ("subagent", "high"), ("compaction", "high")}
    assert [each.effort for each in job.api.helper_requests] == ["medium"]
    assert done.returncode == 0, done.stderr


def test_a_gateway_that_rejects_the_effort_key_is_caught(job):
    error = {"type": "invalid_request_error", "message": "output_config.effort: Extra inputs are not permitted"}
    rejection = whole(json.dumps({"type": "error", "error": error}).encode(), 400, content_type="application/json")
    with Upstream(rejection, whole(stream(text("done")))) as api:
        job.env["ANTHROPIC_BASE_URL"] = api.url
        done = job.run("write", "--model", FLOOR, "--effort", "high", options=("--effort", "high"))
    assert [json.loads(body).get("output_config") for _, _, body in api.requests] == [{"effort": "high"}, None]
    assert (done.returncode, done.stdout, "no effort" in done.stderr) == (3, "", True), done.stderr


def test_a_subagents_summary_is_its_own(job):
    steps = [Answer([tool("Bash", command="touch draft.md")]), Answer([tool("Bash", command="true")]), nearly_full()]
    job.script = in_turn(Answer([as_subagent(job, "general-purpose")]), *steps, Answer([text("<summary>s</summary>")]))
    stage_on(job, "anthropic")
    assert job.run("go", "--model", FLOOR, "--allowedTools", "Bash").returncode == 0
    assert job.api.requests[4].headers["x-claude-code-request-class"] == "compaction"
    served = {each["agent"]: each["count"] for each in job.journal("seal")[-1]["responses"]}
    assert served == {None: 2, "general-purpose": 5}


@with_and_without_hooks
def test_a_weak_summary_is_not_gone_on_from(job, flags):
    summary = Answer([text("<summary>WEAK WORDS</summary>")], WEAK)
    job.script = in_turn(Answer([tool("Bash", command="true")]), nearly_full(), summary)
    assert job.run("go", "--model", FLOOR, *flags).returncode == 3
    assert (job.api.served, job.switches()) == ([FLOOR, FLOOR, WEAK], [("silent", "below")])


def test_a_reads_result_does_not_end_a_later_call_with_the_same_id(job):
    calls = (tool("Read", file_path=str(job.work / "missing")), *job.writing().blocks)
    # The pause lets the Read's result reach the disk before the gate is asked about the Write.
    job.script = in_turn(*(Answer([text("now"), call | {"id": "call_0"}], pause=0.3) for call in calls))
    done = job.run("write", "--model", FLOOR)
    assert (done.returncode, job.author()) == (0, FLOOR), done.stderr
