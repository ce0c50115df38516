"""A Messages API on loopback whose answers come from a script."""

import json
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Block = dict[str, Any]

_ERROR_TYPES = {404: "not_found_error", 529: "overloaded_error"}


@dataclass(frozen=True)
class Request:
    body: dict[str, Any]

    @property
    def model(self) -> str:
        return str(self.body["model"])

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


Script = Callable[[Request], Answer]


def text(words: str) -> Block:
    return {"type": "text", "text": words}


def tool(name: str, /, **arguments: object) -> Block:
    return {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex[:24]}", "name": name, "input": arguments}


class ScriptedApi(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, script: Script) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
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


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedApi

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_POST(self) -> None:
        try:
            self._respond(self.rfile.read(int(self.headers["content-length"])))
        except ConnectionError:
            pass  # a halted client hangs up mid-response

    def _respond(self, body: bytes) -> None:
        if self.path.partition("?")[0] != "/v1/messages" or not body.endswith(b"}"):
            return self._send_json(404, {})
        request = Request(json.loads(body))
        answer = self.server.answer(request)
        if answer.status != 200:
            error = {"type": _ERROR_TYPES.get(answer.status, "api_error"), "message": f"model: {request.model}"}
            return self._send_json(answer.status, {"type": "error", "error": error})
        calls = any(block["type"] == "tool_use" for block in answer.blocks)
        ending: Block = {"stop_reason": "tool_use" if calls else "end_turn"}
        if answer.refusal:
            ending = {"stop_reason": "refusal", "stop_details": {"type": "refusal", "category": "cyber"}}
        message = {
            "id": f"msg_{uuid.uuid4().hex[:24]}",
            "type": "message",
            "role": "assistant",
            "model": answer.model or request.model,
            "usage": {"input_tokens": 1000, "output_tokens": 20},
        }
        if request.body.get("stream"):
            return self._stream(message, answer, ending)
        return self._send_json(200, message | ending | {"content": answer.blocks})

    def _stream(self, message: Block, answer: Answer, ending: Block) -> None:
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self._send_event("message_start", message=message | {"content": [], "stop_reason": None})
        for index, block in enumerate(answer.blocks):
            self._send_block(index, block)
            time.sleep(answer.pause)
        if answer.complete:
            self._send_event("message_delta", delta=ending, usage=message["usage"])
            self._send_event("message_stop")

    def _send_block(self, index: int, block: Block) -> None:
        opening, delta = block, None
        if block["type"] == "text":
            opening, delta = text(""), {"type": "text_delta", "text": block["text"]}
        elif block["type"] == "tool_use":
            opening = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        self._send_event("content_block_start", index=index, content_block=opening)
        if delta:
            self._send_event("content_block_delta", index=index, delta=delta)
        self._send_event("content_block_stop", index=index)

    def _send_event(self, kind: str, **fields: object) -> None:
        self.wfile.write(f"event: {kind}\ndata: {json.dumps({'type': kind} | fields)}\n\n".encode())

    def _send_json(self, status: int, body: Block) -> None:
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
