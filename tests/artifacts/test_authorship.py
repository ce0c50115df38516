"""What a sidecar says of a file, through `verify`."""

import shutil
import time

import pytest

from guard.drill.scripted_api import text, tool
from tests.support.records import FLOOR, WEAK
from tests.support.session import Session


def make(session, model=FLOOR, **change):
    session.begin().act(model, **change)
    session.stop(model)


def verdict(session, artifact="draft.md", *options):
    return session.verify(artifact, *options)["verdict"]


def test_an_artifact_and_its_sidecar_verify_anywhere(session, tmp_path):
    make(session)
    shutil.copytree(session.work, tmp_path / "elsewhere")
    shutil.rmtree(session.state)
    sidecar = tmp_path / "elsewhere/draft.md.models.jsonl"
    sidecar.write_bytes(b"\xef\xbb\xbf" + sidecar.read_bytes().replace(b"\n", b"\r\n"))
    done = session.guard("verify", str(tmp_path / "elsewhere/draft.md"))
    assert (done.returncode, FLOOR in done.stdout, "sealed 2" in done.stdout) == (0, True, True)
    assert str(session.root) not in sidecar.read_text()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda draft, _: draft.write_text("changed"),
        lambda draft, _: draft.unlink(),
        lambda _, sidecar: sidecar.unlink(),
        lambda _, sidecar: sidecar.write_text(""),
        lambda _, sidecar: sidecar.write_bytes(sidecar.read_bytes()[:-20]),
        lambda _, sidecar: sidecar.write_text(sidecar.read_text() + "junk\n"),
        lambda _, sidecar: sidecar.write_text(sidecar.read_text().replace('"v":1', '"v":2')),
        lambda _, sidecar: sidecar.write_text(sidecar.read_text().replace('"approved"', '"fine"')),
        lambda _, sidecar: (sidecar.unlink(), sidecar.mkdir()),
    ],
)
def test_damaged_evidence_is_unverified(session, spoil):
    make(session)
    spoil(session.work / "draft.md", session.work / "draft.md.models.jsonl")
    assert session.guard("verify", "draft.md").returncode == 4


def test_a_torn_line_and_an_unknown_event_do_not_cost_the_next_run(session):
    session.put("draft.md.models.jsonl", '{"v":1,"event":"new"}\n{"v":1,"ev')
    make(session)
    assert verdict(session) == "approved"


def test_a_run_that_left_the_file_untouched_changes_nothing(session):
    session.put("draft.md", "by hand")
    session.begin().stop()
    assert verdict(session) == "unverified"
    make(session)
    make(session, WEAK)
    found = session.verify()
    assert (found["verdict"], len(found["later_halted_runs"])) == ("approved", 1)


def test_an_edit_of_unrecorded_text_is_said_to_be_one(session):
    session.put("draft.md", "by hand")
    make(session, kind="Edit")
    assert session.verify()["edit_of_unrecorded_text"]
    make(session, content="new")
    assert not session.verify()["edit_of_unrecorded_text"]


@pytest.mark.parametrize("afresh", ["Write", "deletion"])
def test_weak_text_keeps_its_verdict_until_the_file_starts_afresh(session, afresh):
    session.configure('mode = "observe"')
    make(session, WEAK)
    session.configure()
    make(session, kind="Edit", content="polished")
    assert session.guard("verify", "draft.md").returncode == 3
    if afresh == "deletion":
        (session.work / "draft.md").unlink()
    make(session, kind="Write" if afresh == "Write" else "Bash", content="new")
    assert verdict(session) == "approved"


def test_a_halt_that_changed_nothing_does_not_outlive_an_edit(session):
    session.begin().act()
    session.act(WEAK)
    assert verdict(session) == "below_floor"
    make(Session(session.root), kind="Edit", content="finished")
    assert verdict(session, "draft.md", "--floor", FLOOR) == "approved"


def test_a_higher_floor_judges_every_run_behind_the_text(session):
    session.configure(floor="sonnet-5")
    make(session, "claude-sonnet-5")
    make(session, kind="Edit", content="polished")
    assert (verdict(session), verdict(session, "draft.md", "--floor", FLOOR)) == ("approved", "below_floor")


def test_a_higher_floor_keeps_the_agents_exceptions(session):
    session.configure('[agents]\nlink-check = "haiku"')
    session.begin().subagent("a1", "link-check").respond(WEAK, text("fine"))
    session.act()
    session.stop()
    assert verdict(session, "draft.md", "--floor", FLOOR) == "approved"


def test_a_glob_seals_only_what_the_run_changed(session):
    session.configure(artifacts=["**/*"])
    session.put("old.md", "old")
    session.begin().act(name="posts/new.md", kind="Bash")
    session.put(".git/index", "x")
    session.stop()
    assert [path.name for path in session.work.rglob("*.models.jsonl")] == ["new.md.models.jsonl"]
    assert [record["event"] for record in session.sidecar(artifact="posts/new.md")] == ["start", "seal"]


def test_a_file_that_no_call_could_have_changed_is_not_approved(session):
    session.begin().put("draft.md", "by someone else")
    session.stop()
    assert verdict(session) == "unverified"


def test_a_sidecar_deleted_in_mid_run_is_written_again(session):
    session.begin().act()
    (session.work / "draft.md.models.jsonl").unlink()
    session.stop()
    assert [record["event"] for record in session.sidecar()] == ["start", "seal"]


def test_a_prompt_that_goes_on_after_its_seal_is_sealed_again(session):
    make(session)
    session.act(kind="Edit", content="more")
    session.stop()
    assert verdict(session) == "approved"
    assert [seal["amends"] for seal in session.journal("seal")] == [None, "approved"]
    assert sum(record["responses"][FLOOR] for record in session.journal("usage")) == 4


@pytest.fixture
def pair(session):
    other = Session(session.root)
    for each in (session, other):
        each.configure(artifacts=["*.md"])
    return session.begin(), other.begin()


def sealed_by(session, artifact):
    return [(seal["run_id"], seal["verdict"]) for seal in session.sidecar("seal", artifact)]


def test_overlapping_runs_each_seal_their_own_files(pair):
    for each, name in zip(pair, ("a.md", "b.md"), strict=True):
        each.act(name=name)
        each.act(name="scratch", kind="Bash")
    for each in pair:
        each.stop()
    runs = [record["run_id"] for record in pair[0].journal("start")]
    assert [sealed_by(pair[0], name) for name in ("a.md", "b.md")] == [[(run, "approved")] for run in runs]


def run_commands(sessions, meanwhile):
    """A command in each session, all going at once."""
    calls = [tool("Bash", command="make") for _ in sessions]
    for each, call in zip(sessions, calls, strict=True):
        each.respond(FLOOR, call)
        assert each.gate(call).returncode == 0
    meanwhile()
    for each, call in zip(sessions, calls, strict=True):
        each.result(call)


def test_a_change_that_two_runs_commands_could_have_made_is_unverified(pair):
    run_commands(pair, lambda: pair[0].put("a.md", "whose?"))
    for each in pair:
        each.stop()
    assert verdict(pair[0], "a.md") == "unverified"


def test_commands_that_take_turns_each_keep_their_own_file(pair):
    for each, name in zip(pair, ("a.md", "b.md"), strict=True):
        each.act(name=name, kind="Bash", content=name)
        each.act(name="scratch")
    for each in pair:
        each.stop()
    runs = [record["run_id"] for record in pair[0].journal("start")]
    assert [sealed_by(pair[0], name) for name in ("a.md", "b.md")] == [[(run, "approved")] for run in runs]


def test_a_run_never_claims_what_an_overlapping_weak_one_wrote(session):
    weak = Session(session.root)
    weak.command = [*weak.command, "--mode", "observe"]
    session.begin().act(content="strong")
    make(weak, WEAK, content="weak")
    session.stop()
    assert verdict(session) == "below_floor"
    assert session.verdicts() == ["below_floor", "below_floor"]


def test_a_weak_call_that_got_past_the_gate_taints_the_file(session):
    call = session.begin().write_call()
    session.respond(WEAK, call)
    session.put("draft.md", "weak")
    session.result(call)
    session.stop()
    make(Session(session.root), kind="Edit", content="polished")
    assert (verdict(session), session.journal("call")[0]["model"]) == ("below_floor", WEAK)


def test_weak_bytes_that_a_shell_brings_back_stay_weak(session):
    session.configure('mode = "observe"')
    make(session, WEAK, content="weak")
    session.configure()
    (session.work / "draft.md").unlink()
    make(session, kind="Bash", content="weak")
    assert verdict(session) == "below_floor"
    make(session, content="weak")
    assert verdict(session) == "approved"


@pytest.mark.parametrize("name", ["draft.md", "moved.md"])
@pytest.mark.parametrize(("then", "expected"), [(None, "below_floor"), ("Edit", "below_floor"), ("Write", "approved")])
def test_weak_text_that_a_shell_brings_in_stays_weak_until_it_is_rewritten(session, name, then, expected):
    session.configure('mode = "observe"', artifacts=["*.md"])
    make(session, WEAK, content="weak")
    session.configure(artifacts=["*.md"])
    if name == "draft.md":
        (session.work / name).unlink()
    session.begin().act(name=name, kind="Bash", content="weak")
    if then:
        session.act(name=name, kind=then, content="polished")
    session.stop()
    assert (verdict(session, name), session.verdicts()[-1]) == (expected, "approved")
    make(session, name=name, kind="Edit", content="polished again")
    assert verdict(session, name) == expected


def test_a_write_that_a_shell_reverts_does_not_start_the_file_afresh(session):
    session.configure('mode = "observe"')
    make(session, WEAK, content="weak")
    session.configure()
    session.begin().act(content="new")
    session.act(kind="Bash", content="weak")
    session.act(kind="Edit", content="weak, polished")
    session.stop()
    assert verdict(session) == "below_floor"


def test_a_call_that_an_observing_run_has_not_yet_judged_counts_as_weak(pair):
    mine, observing = pair
    observing.configure('mode = "observe"', artifacts=["*.md"])
    call = tool("Bash", command="write")
    observing.gate(call)
    observing.put("weak.md", "weak")
    mine.configure(artifacts=["*.md"])
    mine.act(name="scratch", kind="Bash")
    mine.stop()
    assert verdict(mine, "weak.md") == "unverified"


def test_an_interrupted_prompt_claims_only_what_it_wrote_itself(session):
    session.configure(artifacts=["*.md"])
    session.begin().act()
    session.act(name="scratch", kind="Bash")
    time.sleep(0.05)  # files are stamped from a coarse clock
    session.put("later.md", "by hand")
    session.begin()
    assert (verdict(session), verdict(session, "later.md")) == ("approved", "unverified")


def test_two_policies_on_one_session_do_not_contest_its_files(session):
    session.put("draft.md", "old")
    call, commands = session.write_call(kind="Edit"), (session.command, [*session.command, "--pipeline", "team"])

    def both(payload):
        for session.command in commands:
            assert session.send(payload).returncode == 0

    both(session.payload("UserPromptSubmit"))
    session.respond(FLOOR, call)
    both(session.call_payload(call))
    session.put("draft.md", "new")
    both(session.call_payload(call, "PostToolUse"))
    session.respond(FLOOR, text("done"))
    both(session.payload("Stop", last_assistant_message="done"))
    assert (verdict(session), session.verdicts()) == ("approved", ["approved", "approved"])


def weak_file(session, name):
    weak = Session(session.root)
    weak.command = [*weak.command, "--mode", "observe", "--artifact", name]
    make(weak, WEAK, name=name, content="weak")


@pytest.mark.parametrize(("source", "command"), [("notes/a.txt", "make"), ("../elsewhere/a", "mv ../elsewhere/a .")])
def test_a_copy_from_any_file_with_a_sidecar_keeps_its_verdict_and_fails_the_run(session, source, command):
    weak_file(session, source)
    call = tool("Bash", command=command)
    session.begin().respond(FLOOR, call)
    session.gate(call)
    session.put("draft.md", "weak")
    shutil.rmtree(session.root / "elsewhere", ignore_errors=True)
    session.result(call)
    session.stop()
    assert (verdict(session), session.verdicts()[-1]) == ("below_floor", "below_floor")


@pytest.mark.parametrize("weak_first", [True, False])
def test_weak_text_keeps_its_verdict_through_a_union_merge(session, weak_first):
    sidecar, sides = session.work / "draft.md.models.jsonl", []
    for make_side in (lambda: weak_file(session, "draft.md"), lambda: make(session, content="strong")):
        make_side()
        sides.append(sidecar.read_text())
        sidecar.unlink()
        (session.work / "draft.md").unlink()
    sidecar.write_text("".join(sides if weak_first else reversed(sides)))
    session.put("draft.md", "strong")
    assert verdict(session) == "approved"
    session.put("draft.md", "weak\nstrong")
    make(session, kind="Edit", content="weak\nstrong, polished")
    assert verdict(session) == "below_floor"
    make(session, content="afresh")
    session.put("draft.md", "afresh, touched up")
    make(session, kind="Edit", content="afresh, polished")
    assert verdict(session) == "approved"


def test_a_stored_verdict_that_its_responses_contradict_does_not_hold(session):
    weak_file(session, "draft.md")
    sidecar = session.work / "draft.md.models.jsonl"
    sidecar.write_text(sidecar.read_text().replace('"below_floor"', '"approved"').replace('"met":false', '"met":true'))
    assert verdict(session) == "below_floor"


def test_a_change_of_line_endings_alone_is_said_to_be_that(session):
    make(session, content="one\ntwo\n")
    (session.work / "draft.md").write_bytes(b"one\r\ntwo\r\n")
    assert (verdict(session), "line endings" in session.verify()["reason"]) == ("unverified", True)


def test_a_file_that_a_command_made_is_said_to_be_one(session):
    make(session, kind="Bash")
    assert (verdict(session), session.verify()["made_by_command"]) == ("approved", True)
    make(session, content="written")
    assert not session.verify()["made_by_command"]


def test_an_edit_of_what_something_else_wrote_meanwhile_is_not_approved(session):
    session.begin().put("draft.md", "a neighbour's")
    time.sleep(0.05)
    session.act(kind="Edit", content="a neighbour's, polished")
    session.stop()
    assert (verdict(session), session.verdicts()) == ("unverified", ["unverified"])


def test_a_write_that_failed_claims_nothing(session):
    call = session.begin().write_call()
    session.respond(FLOOR, call)
    session.gate(call)
    session.put("draft.md", "saved by a person meanwhile")
    session.result(call, "modified since read", is_error=True)
    session.stop()
    assert verdict(session) == "unverified"


def test_a_command_does_not_hide_an_earlier_change_by_something_else(session):
    session.begin().put("draft.md", "a stranger's")
    time.sleep(0.05)
    run_commands([session], lambda: (session.work / "draft.md").chmod(0o600))
    session.stop()
    assert (verdict(session), session.verdicts()) == ("unverified", ["unverified"])


def test_after_an_interrupt_the_users_hooks_claim_nothing(session):
    session.put(".claude/settings.json", {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}})
    session.begin().act()
    session.respond(FLOOR, text("and now"))
    session.prompt("[Request interrupted by user]")
    time.sleep(0.05)
    session.put("draft.md", "by hand")
    session.begin()
    assert verdict(session) == "unverified"


def test_a_copy_of_an_unverified_file_is_unverified(session):
    session.configure(artifacts=["*.md"])
    session.begin().act(name="doubtful.md")
    session.append("junk\n")
    session.stop()
    make(Session(session.root), kind="Bash")
    assert (verdict(session, "doubtful.md"), verdict(session)) == ("unverified", "unverified")
