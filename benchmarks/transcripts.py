"""Seeded transcripts with the client's keys, and line sizes that vary as an agent's do."""

import json
import random
import uuid
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path

_PROSE = 'The "quick" brown fox,\n\tjumps over the lazy dog: naïve café → done. ' * 4000
_USAGE = {
    "input_tokens": 12,
    "cache_creation_input_tokens": 900,
    "cache_read_input_tokens": 41000,
    "output_tokens": 240,
    "server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 0},
    "service_tier": "standard",
    "cache_creation": {"ephemeral_1h_input_tokens": 0, "ephemeral_5m_input_tokens": 900},
    "iterations": [],
    "speed": "standard",
}


def write_transcript(
    path: Path, size: int, seed: int, model: str, text_bytes: int = 1200, spread: float = 1.55
) -> Counter[str]:
    """Appends about `size` bytes of turns, and returns the responses. `text_bytes` is the median size of a result.

    The defaults give the lines of real transcripts: a median of 1 KB, and a 99th percentile of 46 KB.
    """
    chance, served = random.Random(seed), Counter[str]()
    common = {
        "isSidechain": False,
        "userType": "external",
        "cwd": "/srv/blog",
        "sessionId": path.stem,
        "version": "2.1.358",
    }
    parent, written = None, 0
    moment = (datetime(2026, 12, 1) + timedelta(seconds=chance.randrange(30 * 86400))).isoformat() + ".000Z"

    def words(median: float) -> str:
        return _PROSE[: int(median * chance.lognormvariate(0, spread))]

    def line(kind: str, **fields: object) -> bytes:
        nonlocal parent
        own = str(uuid.UUID(int=chance.getrandbits(128)))
        entry = {"parentUuid": parent, **fields, "type": kind, "uuid": own, "timestamp": moment}
        parent = own
        return json.dumps(entry | common, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        while written < size:
            key = f"{chance.getrandbits(96):024x}"
            arguments = {"file_path": "/srv/blog/post.md", "content": words(text_bytes / 5)}
            call = {
                "type": "tool_use",
                "id": f"toolu_{key}",
                "name": chance.choice(("Read", "Write")),
                "input": arguments,
            }
            message = {"id": f"msg_{key}", "type": "message", "role": "assistant", "model": model, "usage": _USAGE}
            for block in [{"type": "text", "text": words(text_bytes / 8)}, call][chance.random() < 0.5 :]:
                blocks = {"content": [block], "stop_reason": "tool_use"}
                written += file.write(line("assistant", message=message | blocks, requestId=f"req_{key}"))
            output = words(text_bytes)
            result = {
                "role": "user",
                "content": [{"tool_use_id": call["id"], "type": "tool_result", "content": output}],
            }
            written += file.write(line("user", message=result, toolUseResult={"stdout": output}))
            written += file.write(line("attachment", attachment={"type": "reminder", "text": words(60)}))
            served[model] += 1
    return served
