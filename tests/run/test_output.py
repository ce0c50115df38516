"""A stream's lines that are too long to hold in memory."""

import json
import tracemalloc

import pytest

from guard.run.output import StreamOutput, last_bytes

LONG = 'some "words"\n' * 2_000_000
LINES = [
    {"type": "assistant", "message": {"content": [{"text": LONG}], "id": "msg_1"}, "session_id": "s"},
    {"result": LONG, "is_error": False, "session_id": "s", "type": "result"},
]


@pytest.mark.parametrize("objection", [None, "too weak"])
def test_a_long_result_waits_for_the_verdict_without_taking_memory(capfdbinary, objection):
    answer, result = (json.dumps(line).encode() + b"\n" for line in LINES)
    stream, asked = answer + result, []
    output = StreamOutput(lambda _, response: asked.append(response) or objection, lambda: False)
    tracemalloc.start()
    for start in range(0, len(stream), 1 << 16):
        output.receive(stream[start : start + (1 << 16)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    passed = capfdbinary.readouterr().out
    assert (asked, peak < 8 << 20, passed.startswith(answer)) == (["msg_1"], True, True)
    if objection:
        assert (json.loads(passed[len(answer) :])["is_error"], b"words" in passed[len(answer) :]) == (True, False)
    assert (last_bytes(output.withheld, len(stream)) if objection else passed[len(answer) :]) == result
