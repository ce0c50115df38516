"""The readers alone, with no socket."""

import gzip
import io
import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guard.base import outline
from guard.drill.scripted_api import Answer, message_of, server_sent, text, tool
from guard.relay.asking import Asker, StoppedError
from guard.relay.exchange import Go, Opening, Refuse, Request
from guard.relay.formats import LIMIT
from guard.relay.reading import Reader
from guard.relay.requests import Purpose, read_request
from tests.support.providers import aws_chunk, aws_frame
from tests.support.relaying import STRONG, WEAK, Recorder
from tests.support.wire import fallback, story, stream

fuzz = settings(derandomize=True, deadline=None, database=None, max_examples=200)
FORMS = {
    "lf": server_sent,
    "crlf": lambda event: server_sent(event).replace(b"\n", b"\r\n"),
    "cr": lambda event: server_sent(event).replace(b"\n", b"\r"),
    "comments": lambda event: b": keep-alive\n\n" + server_sent(event),
    "aws": aws_chunk,
}


def strict():
    def judge(model):
        return Go.ON if model == STRONG else Refuse("weak")

    return Recorder(
        opened=lambda opening: judge(opening.model),
        handed_over=lambda model, _: judge(model),
        unreadable=Refuse,
    )


def read(chunks, witness):
    """The bytes that the client gets."""
    asker = Asker(witness, Request(model=STRONG), expects_message=True)
    asker.begin()
    passed = bytearray()
    try:
        for data in Reader(asker, {}).allowed(chunks):
            passed += data
    except StoppedError:
        pass
    return bytes(passed)


def cut(data, draw):
    points = sorted(draw(st.lists(st.integers(0, len(data)), max_size=12)))
    size = draw(st.sampled_from([None, None, None, 1, 7]))
    points = range(0, len(data), size) if size else points
    return [data[start:end] for start, end in pairwise([0, *points, len(data)])]


BLOCKS = st.lists(
    st.one_of(
        st.text(max_size=20).map(text),
        st.text(max_size=20).map(lambda words: tool("Bash", command=words)),
        st.sampled_from([fallback(STRONG, WEAK), fallback(WEAK, STRONG)]),
    ),
    max_size=4,
)


@fuzz
@given(BLOCKS, st.sampled_from([STRONG, WEAK]), st.sampled_from(sorted(FORMS)), st.data())
def test_any_split_gives_the_same_reports_and_no_weak_byte(blocks, model, form, data):
    told = story(*blocks, model=model)
    parts = list(map(FORMS[form], told))
    body = b"".join(parts)
    at_once, in_pieces = strict(), strict()
    read([body], at_once)
    passed = read(cut(body, data.draw), in_pieces)
    assert in_pieces.reports == at_once.reports
    models = [each.get("message", each.get("content_block", {}).get("to", {})).get("model") for each in told]
    if WEAK in models:
        allowed = b"".join(parts[: models.index(WEAK)])
        assert passed.replace(b": keep-alive\n\n", b"") == allowed.replace(b": keep-alive\n\n", b"")
    else:
        assert passed == body
        calls = [(block["id"], "Bash", block["input"]) for block in blocks if block["type"] == "tool_use"]
        assert in_pieces.of("called") == calls


@fuzz
@given(st.sampled_from(sorted(FORMS)), st.data())
def test_no_damage_lets_a_weak_response_through(form, data):
    body = bytearray(b"".join(map(FORMS[form], story(text("WEAK WORDS"), model=WEAK))))
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(body)))
        body[start : start + data.draw(st.integers(0, 40))] = data.draw(st.binary(max_size=4))
    passed = read(cut(bytes(body), data.draw), strict())
    assert b"WEAK WORDS" not in passed and aws_chunk(story(text("WEAK WORDS"))[2]) not in passed


@fuzz
@given(st.sampled_from(sorted(FORMS)), st.data())
def test_a_stream_cut_anywhere_is_not_unreadable(form, data):
    body = b"".join(map(FORMS[form], story(text("hello"), tool("Bash", command="ls"))))
    end = data.draw(st.integers(0, len(body)))
    witness = strict()
    assert body[:end].startswith(read([body[:end]], witness))
    assert not witness.of("unreadable")


def test_a_handover_before_any_output_is_part_of_the_opening():
    witness = Recorder()
    iterations = [{"type": "fallback_message", "model": WEAK}]
    read([stream(fallback(STRONG, WEAK), text("hi"), model=WEAK, iterations=iterations)], witness)
    assert witness.reports[1:] == [("opened", Opening("msg_1", WEAK, handed_over_by=STRONG))]


def test_usage_may_be_all_that_shows_a_handover_or_an_advisor():
    witness = Recorder()
    iterations = [{"type": "advisor_message", "model": "wise"}] * 2 + [{"type": "fallback_message", "model": WEAK}]
    read([stream(text("hi"), iterations=iterations)], witness)
    assert witness.reports[2:] == [("advised", "wise"), ("handed_over", WEAK, False)]


def test_an_unstreamed_handover_can_be_repeated():
    call = tool("Bash", command="ls")
    body = json.dumps(message_of(Answer([text("hi"), fallback(STRONG, WEAK), call]), STRONG)).encode()
    witness = Recorder()
    assert read([body[:9], body[9:]], witness) == body
    assert witness.reports[2:] == [("handed_over", WEAK, True), ("called", call["id"], "Bash", {"command": "ls"})]
    assert read([body], strict()) == b""


def test_a_second_opening_on_another_model_is_a_handover():
    witness = strict()
    first = server_sent(story()[0])
    assert read([first, first, stream(text("hi"), model=WEAK)], witness) == first * 2
    assert witness.of("handed_over") == [(WEAK, False)]


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (server_sent({"type": "error", "error": {"type": "overloaded_error"}}), 529),
        (b"event: ping\ndata: {}\n\nevent: error\ndata: oops\n\n", 500),
        (aws_frame({":message-type": "exception", ":exception-type": "throttlingException"}, b"{}"), 429),
        (b'{"type": "error", "error": {"type": "not_found_error"}}', 404),
    ],
)
def test_an_error_before_the_opening_counts_as_its_status(body, status):
    witness = Recorder()
    assert read([body], witness) == body
    assert witness.reports[1:] == [("failed", status)]


UNREADABLE = {
    "a page": b"<html>Sign in</html>",
    "another API": b'data: {"choices": [{"delta": {"content": "hi"}}]}\n\ndata: [DONE]\n\n',
    "other JSON": b'{"type": "ping", "content": [{"type": "text", "text": "hi"}]}',
    "broken JSON": b"event: message_start\ndata: {oops\n\n",
    "no opening": b"".join(map(server_sent, story(text("hi"))[1:])),
    "bad checksum": aws_chunk(story()[0])[:-1] + b"!",
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_what_cannot_be_read_passes_only_if_allowed(case):
    body, witness = UNREADABLE[case], strict()
    assert read([body], witness) == b""
    assert witness.methods() == ["sending", "unreadable"]
    assert read([body[:20], body[20:]], Recorder()) == body


def test_an_endless_event_is_unreadable():
    witness = strict()
    assert read([b"data: ", *[b"x" * (1 << 20)] * (2 + (LIMIT >> 20))], witness) == b""
    assert "32 MiB" in witness.of("unreadable")[0][0]


def test_what_a_gateway_adds_after_the_message_passes():
    body = stream(text("half \ud83d")) + b"data: [DONE]\n\n"
    assert read([body], strict()) == body


@pytest.mark.parametrize(
    ("path", "body", "model", "purpose"),
    [
        ("/v1/messages?beta=true", {"model": "m"}, "m", Purpose.MESSAGE),
        ("/v1/messages/threads/t/messages", {"model": "m", "max_tokens": 9}, "m", Purpose.MESSAGE),
        ("/model/arn%3Aa%2Fb/invoke-with-response-stream", {}, "arn:a/b", Purpose.MESSAGE),
        ("/v1/publishers/anthropic/models/m@1:streamRawPredict", {}, "m@1", Purpose.MESSAGE),
        ("/model/m/invoke", {"max_tokens": 1}, "m", Purpose.PROBE),
        ("/v1/messages/count_tokens", {"model": "m"}, "m", Purpose.OTHER),
        ("/v1/publishers/anthropic/models/count-tokens:rawPredict", {}, "count-tokens", Purpose.OTHER),
        ("/api/event_logging/batch", [], None, Purpose.OTHER),
    ],
)
def test_a_requests_purpose(path, body, model, purpose):
    request, found = read_request(path.encode(), {}, io.BytesIO(json.dumps(body).encode()))
    assert (request.model, found) == (model, purpose)


def test_a_request_with_a_class_is_never_a_probe():
    headers = {b"x-claude-code-request-class": b"main"}
    assert read_request(b"/v1/messages", headers, io.BytesIO(b'{"max_tokens": 1}'))[1] is Purpose.MESSAGE


@fuzz
@given(st.lists(st.text('\\"{}:u\ud83dé\n', max_size=12)), st.integers(1, 40), st.booleans())
def test_a_requests_model_and_effort_are_found_whatever_it_holds(strings, size, is_zipped):
    messages = [{"model": "decoy", "content": [*strings, "".join(strings) * 100]}]
    body = json.dumps({"messages": messages, "model": STRONG, "output_config": {"effort": "low"}}).encode()
    headers = {b"content-encoding": b"gzip"} if is_zipped else {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(outline, "PIECE", 4 * size)
        request, _ = read_request(b"/v1/messages", headers, io.BytesIO(gzip.compress(body) if is_zipped else body))
    assert (request.model, request.effort) == (STRONG, "low")


def test_an_unstreamed_message_is_judged_by_its_first_model_too():
    message = message_of(Answer([text("weak words"), fallback(WEAK, STRONG), text("more")]), STRONG)
    assert read([json.dumps(message | {"model": STRONG}).encode()], strict()) == b""
