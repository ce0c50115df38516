"""A Messages API on loopback whose answers come from a script."""

import gzip
import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Block = dict[str, Any]

_ERROR_TYPES = {404: "not_found_error", 529: "overloaded_error"}


@dataclass(frozen=True)
class Request:
    body: dict[str, Any]
    headers: dict[str, str] = field(default_factory=dict)  # with names in lower case

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @property
    def effort(self) -> str | None:
        effort: str | None = self.body.get("output_config", {}).get("effort")
        return effort

    @property
    def results(self) -> list[Block]:
        contents = (message["content"] for message in self.body["messages"])
        blocks = (block for content in contents if isinstance(content, list) for block in content)
        return [block for block in blocks if block.get("type") == "tool_result"]

    def mentions(self, words: str) -> bool:
        return words in json.dumps(self.body["messages"])


@dataclass(frozen=True)
class Answer:
    blocks: list[Block] = field(default_factory=list)
    model: str | None = None  # the model that the response names; by default the one asked for
    status: int = 200
    refusal: bool = False
    pause: float = 0  # seconds after each block
    complete: bool = True  # if not, the stream ends after the last block without closing the response
    headers: Mapping[str, str] = field(default_factory=dict)
    input_tokens: int = 1000


Script = Callable[[Request], Answer]


def text(words: str) -> Block:
    return {"type": "text", "text": words}


def tool(name: str, /, **arguments: object) -> Block:
    return {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex[:24]}", "name": name, "input": arguments}


class ScriptedApi(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, script: Script, handler: "type[Handler] | None" = None) -> None:
        super().__init__(("127.0.0.1", 0), handler or Handler)
        self.script = script
        self.pages: dict[str, object] = {}  # the JSON that a GET gives, by path
        self.requests: list[Request] = []  # the agent's turns
        self.served: list[str] = []  # the models that answered them
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def answer(self, request: Request) -> Answer:
        if not request.body.get("tools"):  # a title, a summary or a check that the model exists
            return Answer([text("ok")])
        self.requests.append(request)
        answer = self.script(request)
        if answer.status == 200:
            handovers = [block["to"]["model"] for block in answer.blocks if block["type"] == "fallback"]
            self.served += [answer.model or request.model, *handovers]
        return answer


def events(message: Block, answer: Answer) -> Iterator[Block]:
    """The stream that adds up to `message`."""
    ending = {key: message[key] for key in ("stop_reason", "stop_details") if key in message}
    opening = {key: value for key, value in message.items() if key not in ending}
    yield {"type": "message_start", "message": opening | {"content": [], "stop_reason": None}}
    for index, block in enumerate(answer.blocks):
        start, delta = block, None
        if block["type"] == "text":
            start, delta = text(""), {"type": "text_delta", "text": block["text"]}
        elif block["type"] == "tool_use":
            start = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": start}
        if delta:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
        time.sleep(answer.pause)
    if answer.complete:
        yield {"type": "message_delta", "delta": ending, "usage": message["usage"]}
        yield {"type": "message_stop"}


def message_of(answer: Answer, asked_for: str) -> Block:
    calls = any(block["type"] == "tool_use" for block in answer.blocks)
    ending: Block = {"stop_reason": "tool_use" if calls else "end_turn"}
    if answer.refusal:
        ending = {"stop_reason": "refusal", "stop_details": {"type": "refusal", "category": "cyber"}}
    return ending | {
        "id": f"msg_{uuid.uuid4().hex[:24]}",
        "type": "message",
        "role": "assistant",
        "model": answer.model or asked_for,
        "content": answer.blocks,
        "usage": {"input_tokens": answer.input_tokens, "output_tokens": 20},
    }


def server_sent(event: Block) -> bytes:
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


class Handler(BaseHTTPRequestHandler):
    server: ScriptedApi

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        page = self.server.pages.get(self.path)
        self.send_json(200 if page else 404, page or {})

    def do_POST(self) -> None:
        with suppress(ConnectionError):  # a halted client hangs up mid-response
            self._respond(self.rfile.read(int(self.headers["content-length"])))

    def read_request(self, body: Block, headers: dict[str, str]) -> Request | None:
        """None if it is not for a model's response."""
        return Request(body, headers) if self.path.partition("?")[0] == "/v1/messages" else None

    def send_stream(self, stream: Iterator[Block], headers: Mapping[str, str]) -> None:
        self.send_head(200, {"content-type": "text/event-stream", **headers})
        for event in stream:
            self.wfile.write(server_sent(event))

    def send_json(self, status: int, body: object, headers: Mapping[str, str] | None = None) -> None:
        data = json.dumps(body).encode()
        self.send_head(
            status, {"content-type": "application/json", "content-length": str(len(data)), **(headers or {})}
        )
        self.wfile.write(data)

    def send_head(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _respond(self, body: bytes) -> None:
        body = gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = self.read_request(json.loads(body), headers) if body.rstrip().endswith(b"}") else None
        if not request:
            return self.send_json(404, {})
        answer = self.server.answer(request)
        if answer.status != 200:
            error = {"type": _ERROR_TYPES.get(answer.status, "api_error"), "message": f"model: {request.model}"}
            return self.send_json(answer.status, {"type": "error", "error": error}, answer.headers)
        message = message_of(answer, request.model)
        if request.body.get("stream"):
            return self.send_stream(events(message, answer), answer.headers)
        return self.send_json(200, message, answer.headers)
