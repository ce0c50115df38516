"""The short cuts for common lines change no result."""

import json
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from guard.audit.conversation import Conversation
from guard.audit.session import read_session
from guard.audit.stretches import Criteria
from guard.client.skimming import new_buffer
from guard.policy.rules import Policy
from tests.support.records import FLOOR, WEAK


def mostly(usual, *others):
    return st.sampled_from([usual] * 3 * len(others) + list(others))


def one_or_two(blocks):
    return mostly(1, 2).flatmap(lambda count: st.lists(blocks, min_size=count, max_size=count))


call = st.fixed_dictionaries(
    {
        "type": st.just("tool_use"),
        "id": mostly("a", "b", 7, ""),
        "name": st.sampled_from(["Write", "Write", "Bash", "Read", "Agent", None]),
        "input": st.just({"file_path": "draft.md"}),
    }
)
other_blocks = mostly({"type": "text", "text": "x"}, {"type": "thinking"}, {"type": "fallback", "to": {"model": FLOOR}})
iterations = mostly(
    [{"type": "message"}], *([{"type": kind, "model": "sonnet"}] for kind in ("fallback_message", "advisor_message"))
)
responses = st.fixed_dictionaries(
    {
        "type": st.just("assistant"),
        "effort": mostly("high", "low", None),
        "message": st.fixed_dictionaries(
            {
                "id": mostly("m", "n", None),
                "model": mostly(WEAK, FLOOR, "<synthetic>", None),
                "content": one_or_two(call | other_blocks),
                "usage": st.fixed_dictionaries({"iterations": iterations}),
            }
        ),
    }
)
result = st.fixed_dictionaries(
    {"type": st.just("tool_result"), "tool_use_id": mostly("a", "b"), "is_error": mostly(False, True)}
)
results = st.fixed_dictionaries(
    {
        "type": st.just("user"),
        "message": st.fixed_dictionaries({"content": one_or_two(result)}),
        "toolUseResult": st.sampled_from([{}, {"agentId": "a1"}, "Error: refused"]),
        "toolDenialKind": st.sampled_from([None, "user-rejected"]),
    }
)
rest = st.sampled_from([{"type": "user", "message": {"content": "go"}}, {"type": "system", "fallbackModel": WEAK}])
steps = st.tuples(st.one_of(responses, responses, results, rest), mostly(1, 3), mostly("2027", "2020"))


@settings(max_examples=500)
@given(st.lists(steps, min_size=6, max_size=14), st.sampled_from(["", "2025"]))
def test_any_transcript_reads_the_same_without_them(tmp_path_factory, steps, since):
    path = tmp_path_factory.getbasetemp() / "short-cuts.jsonl"
    lines = [
        entry | {"uuid": str(place), "parentUuid": str(place - back), "timestamp": time}
        for place, (entry, back, time) in enumerate(steps)
    ]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    arguments = (str(path), [str(path)]), Criteria(Policy(floor=[FLOOR]), since), new_buffer()
    with mock.patch.object(Conversation, "_took_short_cut", return_value=False):
        expected = read_session(*arguments)
    assert read_session(*arguments) == expected
