"""Runs that must pass untouched, on the real client."""

import json

import pytest

from guard.drill.scripted_api import Answer, text, tool
from tests.support.job import POLICY, in_turn, results
from tests.support.records import FLOOR, GUARD, WEAK
from tests.support.session import wait_until

ON_FLOOR = ("write", "--model", FLOOR)


@pytest.fixture
def job(any_witness_job):
    return any_witness_job


def assert_approved(job, done, switches=()):
    assert (done.returncode, job.verify()) == (0, 0), done.stderr
    assert job.switches() == list(switches)
    assert not job.journal("error")


def hooks(**commands):
    return {"hooks": {event: [{"hooks": [{"type": "command", "command": run}]}] for event, run in commands.items()}}


def test_a_plain_run_prints_its_answer_and_one_line(job):
    done = job.run("write", "--model", "opus")
    assert_approved(job, done)
    (line,) = (line for line in done.stderr.splitlines() if "the transcript is the witness" not in line)
    assert done.stdout == "done\n"
    assert all(part in line for part in ("approved", job.api.served[0], job.journal()[0]["run_id"]))
    assert [path.name for folder in ("active", "locks", "spans") for path in (job.state / folder).iterdir()] == []


def test_output_goes_to_a_file_as_an_artifact(job):
    done = job.run("--model", FLOOR, "--output-format", "json", options=("--output", "out/answer.json"), stdin="write")
    assert_approved(job, done)
    assert (done.stdout, json.loads((job.work / "out/answer.json").read_text())["result"]) == ("", "done")
    assert job.verify("out/answer.json") == 0


def test_a_stream_of_prompts_with_a_switch_within_the_floor(job):
    done = job.converse(["write", "/cost", "/model claude-opus-5-5", "again", "/clear"], "--model", FLOOR)
    assert_approved(job, done, [("command", "met")])
    assert not any(result["is_error"] for result in results(done))


def test_a_safeguard_fallback_within_the_floor(job):
    job.script = job.refusing(FLOOR)
    assert_approved(job, job.run(*ON_FLOOR, policy=("--floor", "opus", "--artifact", "draft.md")), [("auto", "met")])


def test_a_refusal_after_a_call_is_retracted_without_harm(job):
    job.script = in_turn(
        Answer([tool("Bash", command="true")], refusal=True, pause=0.5),
        job.writing(model="claude-opus-4-8"),
        Answer([text("done")]),
    )
    done = job.run(*ON_FLOOR, "--allowedTools", "Bash", policy=("--floor", "opus", "--artifact", "draft.md"))
    assert (done.returncode, job.verify()) == (0, 0), done.stderr


def test_a_slow_response_with_two_calls(job):
    job.script = in_turn(Answer([*job.writing().blocks, *job.writing("notes.md").blocks], pause=1.5))
    assert_approved(job, job.run(*ON_FLOOR))


def test_a_gateway_that_reuses_one_id(job):
    job.script = in_turn(*(job.writing(name, id="call_0") for name in ("a.md", "b.md", "draft.md")))
    assert_approved(job, job.run(*ON_FLOOR))


@pytest.mark.parametrize("fork", [[], ["--fork-session"]])
def test_weak_turns_of_an_earlier_run_are_only_noted(job, fork):
    assert_approved(job, job.run(*ON_FLOOR, "--resume", job.earlier_session(WEAK), *fork))
    assert job.sidecar("seal")[0]["earlier_below_floor"] == {WEAK: 1}


def test_a_resume_from_another_folder(job):
    session, job.work = job.earlier_session(WEAK), job.root / "other"
    job.work.mkdir()
    job.draft = job.work / "draft.md"
    assert_approved(job, job.run(*ON_FLOOR, "--resume", session))


@pytest.mark.parametrize("background", [False, True])
def test_parallel_subagents(job, background):
    names = ("draft.md", "a.md", "b.md")
    agents = [tool("Agent", description="d", prompt=f"FILE {name}", run_in_background=background) for name in names]

    def script(request):
        if request.results:
            return Answer([text("done")])
        mine = [name for name in names if request.mentions(f"FILE {name}")]
        return job.writing(mine[0]) if mine else Answer(agents)

    job.script = script
    assert_approved(job, job.run(*ON_FLOOR))
    assert sum(each["count"] for each in job.sidecar("seal")[0]["responses"]) == len(job.api.served)


def test_a_skill_that_forks(job):
    job.forking_skill()
    assert_approved(job, job.run("/draft", "--model", FLOOR))


def test_a_worktree_moves_the_transcript(job):
    job.commit()
    note = ".claude/worktrees/side/notes.md"
    job.script = in_turn(job.writing(), Answer([tool("EnterWorktree", name="side")]), job.writing(note))
    assert_approved(job, job.run(*ON_FLOOR, "--allowedTools", "EnterWorktree"))
    assert (job.work / note).exists()


def test_a_compaction(job):
    before, after = in_turn(job.writing("a.md")), in_turn(job.writing())
    job.script = lambda request: (after if request.mentions("AGAIN") else before)(request)
    assert_approved(job, job.converse(["write", "/compact", "AGAIN"], "--model", FLOOR))
    assert "compact_boundary" in next(job.home.glob(".claude/projects/*/*.jsonl")).read_text()


def test_structured_output(job):
    job.script = in_turn(job.writing(), Answer([text("Here it is."), tool("StructuredOutput", title="t")]))
    schema = json.dumps({"type": "object", "properties": {"title": {"type": "string"}}})
    done = job.run(*ON_FLOOR, "--json-schema", schema, "--output-format", "json")
    assert_approved(job, done)
    assert json.loads(done.stdout)["structured_output"] == {"title": "t"}


@pytest.mark.parametrize(
    "blocks", [[], [text("one"), text("two \ud83d\n\n")], [text("x" * 200_000)]], ids=["empty", "odd", "long"]
)
def test_unusual_last_answers(job, blocks):
    job.script = in_turn(job.writing(), Answer(blocks))
    assert_approved(job, job.run(*ON_FLOOR, "--output-format", "json"))


def test_the_users_settings_and_hooks_are_kept_and_fire_once(job):
    job.put(".claude/settings.json", hooks(SessionStart="echo start >>marks"))
    job.put("conf/own.json", hooks(SessionEnd="echo end $WORD >>marks") | {"env": {"WORD": "kept"}})
    assert_approved(job, job.run(*ON_FLOOR, "--settings", "conf/own.json"))
    assert (job.work / "marks").read_text().split() == ["start", "end", "kept"]


def test_the_users_permission_rules_still_apply(job):
    job.put("conf/own.json", {"permissions": {"deny": ["Edit(/secret.md)"]}})
    job.script = in_turn(job.writing("conf/secret.md"), job.writing())
    assert_approved(job, job.run(*ON_FLOOR, "--settings", "conf/own.json"))
    assert not (job.work / "conf/secret.md").exists()


def test_a_call_deferred_by_another_hook_runs_after_a_resume(job):
    defer = json.dumps({"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "defer"}})
    job.put(".claude/settings.json", hooks(PreToolUse=f"[ -e once ] || {{ touch once; echo '{defer}'; }}"))
    job.run(*ON_FLOOR)
    assert job.author() is None
    assert_approved(job, job.run("--model", FLOOR, "--resume", job.last_session()))


def test_the_built_in_allowlist_is_no_obstacle(job):
    job.put(".claude/settings.json", {"availableModels": [FLOOR]})
    assert_approved(job, job.run(*ON_FLOOR))


def test_a_compaction_in_a_session_with_an_agent(job):
    job.put(".claude/agents/writer.md", "---\nname: writer\ndescription: d\n---\nYou write.\n")
    assert_approved(job, job.converse(["write", "/compact", "again"], "--model", FLOOR, "--agent", "writer"))


def test_an_alias_that_the_settings_map_to_a_strong_model(job):
    job.put(".claude/settings.json", {"env": {"ANTHROPIC_DEFAULT_SONNET_MODEL": FLOOR}})
    assert_approved(job, job.run("write", "--model", "sonnet"))


def test_a_stream_that_breaks_off_after_its_last_text(job):
    job.script = in_turn(job.writing(), Answer([text("final")], complete=False))
    assert_approved(job, job.run(*ON_FLOOR))


def test_the_stream_has_the_lines_that_it_has_unguarded(job):
    arguments = (*ON_FLOOR, "--output-format", "stream-json", "--verbose")
    job.script = lambda _: Answer([text("done")])
    both = job.call(job.claude(*arguments)), job.run(*arguments, policy=("--floor", FLOOR))
    bare, guarded = ([json.loads(line)["type"] for line in done.stdout.splitlines()] for done in both)
    assert guarded == bare


def test_the_agent_makes_the_artifacts_folder_itself(job):
    job.script = in_turn(Answer([tool("Bash", command="mkdir site && echo x >site/draft.md")]))
    done = job.run(*ON_FLOOR, "--allowedTools", "Bash", policy=("--floor", FLOOR, "--artifact", "site/draft.md"))
    assert (done.returncode, job.verify("site/draft.md")) == (0, 0)


@pytest.mark.parametrize("form", [(), ("--output-format", "stream-json", "--verbose")], ids=["text", "stream"])
def test_a_long_answer_into_a_slow_pipe_that_is_also_standard_error(job, form):
    job.script = in_turn(job.writing(), Answer([text("x" * 200_000)]))
    words = [GUARD, "run", *POLICY, "--", *job.claude(*ON_FLOOR, *form)]
    done = job.call(["bash", "-c", 'set -o pipefail; "$@" 2>&1 | { sleep 4; cat; }', "bash", *words])
    assert_approved(job, done)
    assert "x" * 200_000 in done.stdout


def test_a_command_that_forks_may_use_a_cheaper_agent(job):
    job.put("model-floor.toml", '[agents]\nlinks = "haiku"')
    job.put(".claude/agents/links.md", "---\nname: links\ndescription: d\nmodel: haiku\n---\nCheck.\n")
    job.forking_skill()
    check = tool("Agent", description="d", prompt="p", subagent_type="links", run_in_background=False)
    fork = in_turn(job.writing(), Answer([check]))
    job.script = lambda request: Answer([text("fine")]) if "haiku" in request.model else fork(request)
    assert_approved(job, job.run("/draft", "--model", FLOOR))
    assert any("haiku" in model for model in job.api.served)


@pytest.mark.parametrize("name", ["it's $(odd).md", "naïve.md"])
def test_a_write_to_an_artifact_of_any_name_is_noted(newest_job, name):
    job = newest_job
    job.script = in_turn(job.writing("other.md"), job.writing(name))
    assert job.run(*ON_FLOOR, policy=("--floor", FLOOR, "--artifact", name)).returncode == 0
    assert job.sidecar("seal", name)[0]["exact"]


@pytest.mark.parametrize("place", ["file", "flag"])
def test_a_formatter_in_an_agents_definition(job, place):
    formatter = hooks(PostToolUse="sleep 1; echo formatted >> draft.md")
    agents = {"writer": {"description": "d", "prompt": "p"} | formatter} if place == "flag" else {}
    if place == "file":
        header = f"name: writer\ndescription: d\nhooks: {json.dumps(formatter['hooks'])}"
        job.put("../home/.claude/agents/writer.md", f"---\n{header}\n---\nwrite\n")
    job.script = job.delegating(subagent_type="writer")
    assert_approved(job, job.run("DELEGATE", "--model", FLOOR, "--agents", json.dumps(agents)))
    assert "formatted" in job.draft.read_text()


def test_a_relative_config_folder_and_a_cd(job):
    job.env["CLAUDE_CONFIG_DIR"] = ".claude-ci"
    job.script = in_turn(Answer([tool("Bash", command="mkdir sub; cd sub")]), job.writing())
    assert_approved(job, job.run(*ON_FLOOR, "--allowedTools=Bash"))


def test_an_agent_call_with_an_alias_that_is_mapped_to_the_floor(job):
    job.env["ANTHROPIC_DEFAULT_SONNET_MODEL"] = FLOOR
    job.script = job.delegating(model="sonnet")
    assert_approved(job, job.run("DELEGATE", "--model", "sonnet"))
    assert not job.journal("denial")


@pytest.mark.parametrize("source", ["command", "agent setting", "wrapper"])
def test_a_model_that_was_asked_for_elsewhere_is_no_switch(job, source):
    other = "claude-opus-5-5"
    job.put(".claude/commands/post.md", f"---\nmodel: {other}\n---\nwrite\n")
    job.put(".claude/agents/writer.md", f"---\nname: writer\ndescription: d\nmodel: {other}\n---\nwrite\n")
    job.put(".claude/settings.json", {"model": FLOOR} | ({"agent": "writer"} if source == "agent setting" else {}))
    if source == "command":
        done = job.converse(["/post", "again", "/post"])
    else:
        wrapper = ["env", f"ANTHROPIC_MODEL={other}"] if source == "wrapper" else []
        done = job.guard("run", *POLICY, "--", *wrapper, *job.claude("write"))
    assert_approved(job, done)
    assert job.api.served[0] == other


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("responses_before", [0, 1])
def test_a_subagents_fallback_within_the_floor_is_one_switch(job, responses_before, background):
    def child(request):
        if len(request.results) < responses_before:
            return Answer([tool("Read", file_path=str(job.put("notes.txt", "x")))])
        return Answer(status=404) if request.model == FLOOR else Answer([text("report")])

    job.script = job.delegating(child, run_in_background=background)
    done = job.run("DELEGATE", "--model", FLOOR, "--fallback-model", "claude-opus-4-8", policy=("--floor", "opus"))
    assert done.returncode == 0, done.stderr
    switches = [(each["from"], each["to"], each["agent"], each["floor"]) for each in job.journal("switch")]
    assert switches == [(FLOOR, "claude-opus-4-8", "general-purpose", "met")]


def test_a_subagent_that_is_called_on_again_after_a_switch_adds_none(job):
    def script(request):
        if not request.mentions("DELEGATE") or not request.mentions("AGAIN"):
            return job.delegating()(request)
        (transcript,) = job.home.glob(".claude/projects/**/agent-*.jsonl")
        message = tool("SendMessage", to=transcript.stem.removeprefix("agent-"), message="more", summary="more")
        return Answer([message if len(request.results) == 1 else text("done")])

    job.script = script
    done = job.converse(["DELEGATE", "/model claude-opus-5-5", "AGAIN"], "--model", FLOOR)
    assert_approved(job, done, [("command", "met")])
    assert any(request.mentions("more") and not request.mentions("DELEGATE") for request in job.api.requests)


def test_a_skill_whose_stronger_model_did_not_answer_is_a_switch(job):
    job.put(".claude/skills/deep/SKILL.md", "---\nname: deep\ndescription: d\nmodel: claude-opus-5-5\n---\nThink.\n")
    job.script = in_turn(Answer([tool("Skill", skill="deep")]), job.writing(), Answer([text("done")], FLOOR))
    assert_approved(job, job.run(*ON_FLOOR, "--allowedTools", "Skill"), [("silent", "met")])


@pytest.mark.parametrize(("model", "switches"), [(None, []), ("claude-sonnet-5", [("silent", "met")])])
def test_opusplan_that_plans_on_sonnet_is_a_switch(job, model, switches):
    job.script = in_turn(Answer([text("plan")], model))
    words = [job.client, "-p", "plan", "--model", "opusplan", "--permission-mode", "plan"]
    done = job.guard("run", "--floor", "sonnet", "--", *words)
    assert (done.returncode, job.switches()) == (0, switches), done.stderr


def test_a_background_command_is_the_runs_until_it_ends(job):
    build = tool("Bash", command="sleep 1; echo built >draft.md", run_in_background=True)
    job.script = in_turn(Answer([build]), then=lambda _: (wait_until(job.draft.exists), Answer([text("done")]))[-1])
    assert_approved(job, job.run(*ON_FLOOR, "--allowedTools", "Bash"))
    assert job.sidecar("seal")[-1]["by_command"]


def test_a_formatter_hook_is_the_runs(job):
    job.put(".claude/settings.json", hooks(PostToolUse="sleep 1; echo formatted >>draft.md"))
    assert_approved(job, job.run(*ON_FLOOR))
    assert "a command of the run" in job.guard("show", "draft.md", "--format", "markdown").stdout
