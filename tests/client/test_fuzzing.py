"""Whatever the payload and transcript readers are given, they raise nothing but EvidenceError and approve no guess."""

import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guard.base.codec import dumps, loads, object_in
from guard.base.errors import EvidenceError
from guard.client.payloads import Payload, Switch, ToolUse
from guard.client.skimming import skim
from guard.client.transcript import Listener, Reader

WORDS = [
    *("type", "assistant", "user", "system", "message", "model", "content", "id", "name", "input", "uuid", "text"),
    *("tool_use", "tool_result", "fallback", "to", "usage", "iterations", "fallback_message", "fallbackModel"),
    *("claude-opus-5", "claude-haiku-4-5", "<synthetic>", "file_path", "Write", "\ud83d"),
]
words = st.sampled_from(WORDS)
scalars = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False, allow_infinity=False), words)
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4))


def shaped(**fields):
    """Each key has its right value, a wrong one, or is missing."""
    return st.fixed_dictionaries(
        {}, optional={key: st.one_of(good, good, good, values) for key, good in fields.items()}
    )


blocks = shaped(type=words, id=words, name=words, input=values, text=words, to=shaped(model=words))
usage = shaped(iterations=st.lists(shaped(type=st.just("fallback_message"), model=words), max_size=2))
messages = shaped(id=words, model=words, content=st.lists(blocks, max_size=3), usage=usage)
entries = st.builds(
    lambda kind, message: {"type": kind, "uuid": "u", "message": message}, st.sampled_from(WORDS[1:4]), messages
)


class Models(Listener):
    def __init__(self):
        self.seen = []

    def response(self, entry, response_id, model, handed_over_by):
        self.seen.append(model)

    def call(self, entry, call_id, tool, arguments, model):
        self.seen.append((tool, model))


def skimmed(line):
    (entry,) = skim(io.BytesIO(line))
    return entry


def read(line, decode):
    models = Models()
    try:
        Reader().read(decode(line), models)
    except EvidenceError:
        return None
    return models.seen


@settings(max_examples=1000)
@given(st.one_of(entries, values))
def test_the_gate_and_the_audit_read_any_entry_alike(entry):
    line = json.dumps(entry).encode()
    assert read(line, object_in) == read(line, skimmed)


@given(entries, st.data())
def test_an_entry_cut_at_any_byte_is_damage(entry, data):
    line = json.dumps(entry).encode()
    cut = line[: data.draw(st.integers(1, len(line) - 1))]
    assert (read(cut, object_in), read(cut, skimmed)) == (None, None)


@pytest.mark.parametrize("decode", [object_in, skimmed])
def test_deep_nesting_is_damage(decode):
    assert read(b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}", decode) is None


@given(values)
def test_what_is_written_reads_back(value):
    assert loads(dumps(value).encode()) == json.loads(dumps(value)) == value


payloads = shaped(
    **dict.fromkeys(("hook_event_name", "to_model", "from_model", "source", "reason", "tool_name", "cwd"), words),
    tool_input=values,
    estimated_cache_write_usd=st.floats(),
)


@settings(max_examples=1000)
@given(st.one_of(st.binary(), payloads.map(lambda fields: json.dumps(fields).encode())))
def test_any_payload_gives_sound_values_or_a_clear_error(data):
    try:
        payload = Payload.read(io.BytesIO(data))
        switch, use = Switch.announced(payload), ToolUse(payload)
    except EvidenceError:
        return
    assert switch.source in ("command", "picker", "sdk", "auto", "resume")
    assert switch.usd is None or 0 <= switch.usd < float("inf")
    assert switch.after == json.loads(data)["to_model"]
    assert use.tool == json.loads(data)["tool_name"]


@given(st.lists(st.sampled_from([0, 100, 300_000, (1 << 20) - 21, 2_500_000]), max_size=6), st.booleans())
def test_lines_of_any_length_are_skimmed_once_each(lengths, last_newline):
    lines = [json.dumps({"uuid": number, "x": "x" * length}) for number, length in enumerate(lengths)]
    content = "\n".join(lines) + "\n" * last_newline
    assert list(skim(io.BytesIO(content.encode()))) == [{"uuid": number} for number in range(len(lengths))]
