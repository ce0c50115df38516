"""Whatever the payload and transcript readers are given, they raise nothing but EvidenceError and approve no guess."""

import json
import os
import tempfile
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guard.base.codec import dumps, loads
from guard.base.errors import EvidenceError
from guard.client.lines import decode_line
from guard.client.payloads import Payload
from guard.client.skimming import new_buffer, read_lines
from guard.client.transcript import Reader
from guard.judge.events import Response

STRONG, WEAK = "claude-opus-5", "claude-haiku-4-5"
KINDS = ("assistant", "user", "system", "attachment", "progress", "queue-operation")
WORDS = [
    *KINDS,
    *("type", "message", "model", "content", "id", "name", "input", "uuid", "text", "agentId", "resolvedModel"),
    *("tool_use", "tool_result", "fallback", "to", "usage", "iterations", "fallback_message", "fallbackModel"),
    *(STRONG, WEAK, "<synthetic>", "file_path", "Write", "\ud83d"),
]
words = st.sampled_from(WORDS)
scalars = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False, allow_infinity=False), words)
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4))


def shaped(**fields):
    """Each key has its right value, a wrong one, or is missing."""
    return st.fixed_dictionaries({}, optional={key: st.one_of(good, values) for key, good in fields.items()})


def anything_under(*keys):
    return st.fixed_dictionaries({}, optional=dict.fromkeys(keys, values))


block_kinds = st.sampled_from(["text", "tool_use", "tool_result", "fallback"])
blocks = shaped(type=block_kinds, id=words, name=words, text=words, to=shaped(model=words), is_error=st.booleans())
usage = shaped(iterations=st.lists(shaped(type=st.just("fallback_message"), model=words), max_size=2))
messages = shaped(id=words, model=words, content=st.lists(blocks, max_size=3), usage=usage)
extras = anything_under("timestamp", "version", "isMeta", "toolUseResult", "attachment", "content", "trigger", "data")
entries = st.builds(
    lambda kind, message, more: {"type": kind, "uuid": "u", "message": message, **more},
    st.sampled_from(KINDS),
    messages,
    extras,
)


def encoded(entry):
    return json.dumps(entry, separators=(",", ":")).encode()


def response(model, *content, **fields):
    return {"type": "assistant", "message": {"id": "m", "model": model, "content": [*content]}, **fields}


def models_in(lines):
    """None for damage."""
    try:
        return [event.model for line in lines for event in Reader().events(line) if isinstance(event, Response)]
    except EvidenceError:
        return None


def skimmed(content):
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(content)
        os.utime(file.fileno(), (0, 0))  # or a last line with no end is waited for
        yield from read_lines(file.fileno(), new_buffer())


def audited(content):
    return models_in(skimmed(content))


def guarded(content):
    return models_in([decode_line(content)])


@settings(max_examples=1000)
@given(st.one_of(entries, values), st.sampled_from([b"", b"\xff"]))
def test_any_entry_gives_names_or_a_clear_error_to_both_readers(entry, stray):
    line = encoded(entry).replace(b"Write", stray)
    models = guarded(line)
    assert models == audited(line)
    assert all(isinstance(model, str) and model for model in models or ())


@given(extras, anything_under("id", "name", "from", "to", "is_error", "text"))
def test_a_key_that_is_not_needed_may_hold_anything(more, block):
    assert guarded(encoded(response(WEAK, block | {"type": "new"}, **more))) == [WEAK]


@given(values)
def test_a_handover_names_a_model_or_is_damage(model):
    models = guarded(encoded(response("first", {"type": "fallback", "to": {"model": model}})))
    assert models == (["first", model] if isinstance(model, str) else None)


@given(values)
def test_a_call_has_a_name_or_is_damage(name):
    models = guarded(encoded(response(WEAK, {"type": "tool_use", "id": "c", "name": name})))
    assert models == ([WEAK] if isinstance(name, str) else None)


@given(st.integers(0x80, 0xFF))
def test_a_stray_byte_in_a_text_is_no_damage(byte):
    assert guarded(b'{"type":"attachment","attachment":{"text":"%c"}}' % byte) == []


@given(anything_under("id", "model", "content", "usage"))
def test_a_response_is_never_passed_over(message):
    line = encoded({"type": "assistant", "uuid": "u", "message": message})
    assert guarded(line) != [] or message.get("model") == "<synthetic>"


@pytest.mark.parametrize("read", [guarded, audited])
@given(entries, st.data())
def test_an_entry_cut_at_any_byte_is_damage(read, entry, data):
    line = encoded(entry)
    assert read(line[: data.draw(st.integers(1, len(line) - 1))]) is None


@pytest.mark.parametrize("read", [guarded, audited])
def test_deep_nesting_is_damage(read):
    assert read(b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}") is None


def prompt(number, length):
    message = {"role": "user", "content": "x " * (length // 2)}
    return encoded({"parentUuid": None, "type": "user", "message": message, "uuid": str(number), "version": "2"})


lengths = st.sampled_from([0, 100, 20_000, (1 << 20) - 100, 2_500_000])


@given(st.lists(st.tuples(lengths, st.booleans()), max_size=6), st.booleans())
def test_lines_of_any_length_are_read_once_each(shapes, last_newline):
    lines = [
        encoded(response(WEAK, {"text": "x" * length}, uuid=str(number))) if responds else prompt(number, length)
        for number, (length, responds) in enumerate(shapes, 1)
    ]
    read = skimmed(b"\n".join(lines) + b"\n" * last_newline)
    assert [line.uuid for line in read] == [str(number) for number in range(1, len(lines) + 1)]


@settings(max_examples=500)
@given(lengths, st.data())
def test_a_torn_or_zeroed_stretch_never_hides_a_response(length, data):
    """A crash cuts a write short, or leaves zeros in place of what was written."""
    before, weak, after = prompt(1, length), encoded(response(WEAK)), prompt(2, length)
    kept = [line[: data.draw(st.integers(1, len(line)))] for line in (before, weak)]
    torn = data.draw(st.sampled_from([kept[0] + weak, kept[0] + weak + after, before + kept[1] + after]))
    zeroed = kept[0] + data.draw(st.sampled_from([b"\0", b"\x1a"])) * len(weak) + after[len(kept[0]) :]
    assert audited(torn + b"\n") in (None, [WEAK])
    assert audited(zeroed + b"\n") is None


fillers = st.sampled_from(["x ", "ab+/", 'a "b", ', '{"a": 1} ', "é \\", "\n ", "x"])
long_texts = st.builds(lambda filler, length: filler * length, fillers, st.sampled_from([1, 3000, 20_000]))


@settings(max_examples=300)
@given(st.lists(long_texts, min_size=4, max_size=4), st.sampled_from([(",", ":"), (", ", ": ")]), st.booleans())
def test_skimming_loses_only_the_middle_of_long_texts(texts, separators, is_ascii):
    call = {"type": "tool_use", "input": {"content": texts[0], "file_path": "a b", "rest": texts[1:3]}, "name": "Write"}
    entry = response(WEAK, {"text": texts[3]}, call, toolUseResult={"content": texts[0], "agentId": "a b"}, uuid="u")
    content = json.dumps(entry, separators=separators, ensure_ascii=is_ascii).encode() + b"\n"
    lines = 0
    for line in skimmed(content * 2):
        first, second = line.blocks
        text, lines = loads(first.text), lines + 1
        assert (line.uuid, line.message.model, line.tool_use_result.agent_id) == ("u", WEAK, "a b")
        assert (second.name, loads(second.input)["file_path"]) == ("Write", "a b")
        assert (text[:50], text[-50:]) == (texts[3][:50], texts[3][-50:])
    assert lines == 2


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
def test_a_key_between_two_long_texts_is_kept(separators):
    entry = {"before": "x " * 20_000, **response(WEAK), "after": "x " * 20_000, "uuid": "u"}
    assert audited(json.dumps(entry, separators=separators).encode()) == [WEAK]


@pytest.mark.parametrize("most", [10, len(encoded(response(WEAK))) + 1])
def test_a_short_read_is_not_the_end_of_the_file(monkeypatch, most):
    read = os.preadv
    monkeypatch.setattr(os, "preadv", lambda file, buffers, offset: read(file, [memoryview(buffers[0])[:most]], offset))
    assert audited((encoded(response(WEAK)) + b"\n") * 3) == [WEAK] * 3


def test_a_line_that_is_being_written_is_waited_for(tmp_path, monkeypatch):
    line = encoded(response(WEAK)) + b"\n"
    with open(tmp_path / "live", "w+b", buffering=0) as file, open(tmp_path / "live", "ab", buffering=0) as client:
        client.write(line[:20])
        monkeypatch.setattr(time, "time", lambda: os.fstat(file.fileno()).st_mtime)
        monkeypatch.setattr(time, "sleep", lambda _: client.write(line[20:]))
        assert models_in(read_lines(file.fileno(), new_buffer())) == [WEAK]


def test_a_long_text_is_cut_but_not_a_line_break_in_it():
    whole = prompt(1, 100_000)
    assert [len(line.message.content) < 10_000 for line in skimmed(whole)] == [True]
    assert audited(whole[:50_000] + b"\n" + whole[50_000:]) is None


@given(values)
def test_what_is_written_reads_back(value):
    assert loads(dumps(value).encode()) == json.loads(dumps(value)) == value


payloads = st.builds(
    lambda needed, more: dict.fromkeys(needed, "x") | more,
    st.just(("hook_event_name", "session_id", "to_model", "tool_name", "tool_use_id")),
    shaped(
        **dict.fromkeys(("to_model", "from_model", "source", "reason", "tool_name", "cwd"), words),
        tool_input=values,
        estimated_cache_write_usd=st.floats(),
    ),
)


@settings(max_examples=1000)
@given(st.one_of(st.binary(), payloads.map(encoded)))
def test_any_payload_gives_sound_values_or_a_clear_error(data):
    try:
        payload = Payload.parse(data)
        switch, use = payload.switch(), payload.tool_use()
    except EvidenceError:
        return
    assert switch.source in ("command", "picker", "sdk", "auto", "resume")
    assert switch.usd is None or 0 <= switch.usd < float("inf")
    assert switch.after == json.loads(data)["to_model"]
    assert use.tool == json.loads(data)["tool_name"]
