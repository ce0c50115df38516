"""Reads one successful response, and lets each event through only once the exchange has allowed it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from guard.base.codec import loads, text_of
from guard.relay.asking import Asker, StoppedError
from guard.relay.compression import DamagedError
from guard.relay.exchange import Opening
from guard.relay.formats import LIMIT, Event, Splitter, UnreadableError

_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}
_CONTENT = ("content_block_start", "content_block_delta", "content_block_stop", "message_delta", "message_stop")


@dataclass
class _Call:
    block: Event
    arguments: bytearray


class Reader:
    def __init__(self, asker: Asker, headers: Mapping[bytes, bytes]) -> None:
        self.splitter = Splitter()
        self._asker = asker
        self._headers = headers
        self._held = bytearray()  # read, but not yet allowed
        self._allowed = bytearray()
        self._is_flowing = not asker.expects_message  # whether the client has been allowed anything
        self._waiting: Event | None = None  # the message, while its opening waits for the first block
        self._serving: list[str | None] = []  # the models so far; empty until the opening
        self._advisors: set[str] = set()
        self._calls: dict[str, _Call] = {}
        self._may_be_foreign = not asker.expects_message

    def allowed(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """The body as the client may have it. Half an event at the end is dropped."""
        chunks = iter(chunks)
        try:
            for chunk in chunks:
                self.splitter.feed(chunk)
                self._read_events(has_ended=False)
                yield from self._take()
            self._read_events(has_ended=True)
            self._finish()
        except UnreadableError as error:
            yield from self._take()
            self._asker.report_unreadable(str(error))
            yield bytes(self._held + self.splitter.unread)
            yield from chunks
        except DamagedError:
            self._asker.report_unreadable("the response can't be decompressed")
            raise ConnectionAbortedError from None
        except StoppedError:
            yield from self._take()
            raise
        yield from self._take()

    def _take(self) -> Iterator[bytes]:
        if self._allowed:
            data, self._allowed = bytes(self._allowed), bytearray()
            yield data

    def _read_events(self, *, has_ended: bool) -> None:
        while found := self.splitter.next(has_ended=has_ended):
            self._held += found[0]
            self._read(found[1])
            if self._is_flowing and not self._waiting:
                self._release()
            elif len(self._held) > LIMIT:
                raise UnreadableError("the response never opens")

    def _release(self) -> None:
        self._is_flowing = True
        self._allowed += self._held
        self._held.clear()

    def _finish(self) -> None:
        if self._waiting:
            self._open(self._waiting, {})
        elif not self._serving and (self._may_be_foreign or self.splitter.is_foreign()):
            raise UnreadableError("the response is not a message")
        self._release()

    def _read(self, event: Event) -> None:
        kind = event.get("type")
        if kind == "error" and not self._serving:
            status = _STATUSES.get(str(_part(event, "error").get("type")), 500)
            self._asker.ask(lambda exchange: exchange.failed(status))
        if self._waiting and (kind in _CONTENT or kind in ("error", "message_start")):
            self._open(self._waiting, _part(event, "content_block"))
        if kind in ("message_start", "whole_message"):
            self._start(_part(event, "message"), is_whole=kind == "whole_message")
        elif self._serving:
            self._read_content(kind, event)
        elif kind == "error":
            self._is_flowing = True
        elif kind in _CONTENT:
            raise UnreadableError("the response has content before its opening")
        elif kind != "ping":
            self._may_be_foreign = True
        if self._serving:
            self._is_flowing = True

    def _start(self, message: Event, *, is_whole: bool) -> None:
        blocks = _parts(message, "content")
        if self._serving:  # some gateways repeat it
            self._hand_over(message)
            self._read_message(message)
        elif is_whole or blocks or (message.get("model") == self._asker.request.model and not self._asker.may_repeat):
            self._open(message, blocks[0] if blocks else {})
        else:
            self._waiting = message or {"model": None}  # only the first block tells a handover from a swap

    def _open(self, message: Event, first_block: Event) -> None:
        model = text_of(message, "model")
        handovers = [block for block in _parts(message, "content")[1:] if block.get("type") == "fallback"]
        if handovers and text_of(_part(handovers[-1], "to"), "model") == model:  # it names only its last model
            model = text_of(_part(handovers[0], "from"), "model")
        was_handed_over = first_block.get("type") == "fallback" and text_of(_part(first_block, "to"), "model") == model
        opening = Opening(
            response_id=text_of(message, "id"),
            model=model,
            handed_over_by=text_of(_part(first_block, "from"), "model") if was_handed_over else None,
            from_litellm=any(name.startswith(b"x-litellm-") for name in self._headers),
            litellm_model=self._headers.get(b"x-litellm-model-name", b"").decode(errors="replace") or None,
        )
        self._asker.open(opening)
        self._waiting = None
        self._serving.append(model)
        self._read_message(message)

    def _read_message(self, message: Event) -> None:
        blocks = _parts(message, "content")
        for block in blocks:
            if block.get("type") == "fallback":
                self._hand_over(_part(block, "to"))
        self._read_usage(message)  # before the calls, as it may be all that shows who made them
        self._read_ending(message)
        for block in blocks:
            if block.get("type") == "tool_use":
                self._call(_Call(block, bytearray()))

    def _read_content(self, kind: object, event: Event) -> None:
        index = str(event.get("index"))
        if kind == "content_block_start":
            block = _part(event, "content_block")
            if block.get("type") == "fallback":
                self._hand_over(_part(block, "to"))
            elif block.get("type") == "tool_use":
                self._calls[index] = _Call(block, bytearray())
        elif kind == "content_block_delta" and index in self._calls:
            arguments = self._calls[index].arguments
            arguments += (text_of(_part(event, "delta"), "partial_json") or "").encode(errors="backslashreplace")
            if len(arguments) > LIMIT:
                raise UnreadableError(f"a call's arguments are larger than {LIMIT >> 20} MiB")
        elif kind == "content_block_stop" and index in self._calls:
            self._call(self._calls.pop(index))
        elif kind == "message_delta":
            self._read_usage(event)
            self._read_ending(_part(event, "delta"))

    def _read_ending(self, holder: Event) -> None:
        if holder.get("stop_reason") == "refusal":
            self._asker.ask(lambda exchange: exchange.declined())

    def _read_usage(self, holder: Event) -> None:
        for iteration in _parts(_part(holder, "usage"), "iterations"):
            kind, model = iteration.get("type"), text_of(iteration, "model")
            if kind == "fallback_message" and model not in self._serving and (model or len(self._serving) == 1):
                self._hand_over(iteration)
            elif kind == "advisor_message" and model and model not in self._advisors:
                self._advisors.add(model)
                self._advise(model)

    def _advise(self, model: str) -> None:
        self._asker.ask(lambda exchange: exchange.advised(model))

    def _hand_over(self, to: Event) -> None:
        model = text_of(to, "model")
        if model == self._serving[-1]:
            return
        if not model:
            raise UnreadableError("the response is handed over to a model that it does not name")
        self._asker.ask(lambda exchange: exchange.handed_over(model, can_repeat=not self._is_flowing))
        self._serving.append(model)

    def _call(self, call: _Call) -> None:
        try:
            arguments = loads(bytes(call.arguments)) if call.arguments else call.block.get("input")
        except ValueError:
            arguments = call.arguments.decode()  # the client tells the model, and carries on
        call_id, tool = text_of(call.block, "id") or "", text_of(call.block, "name") or ""
        self._asker.ask(lambda exchange: exchange.called(call_id, tool, arguments))


def _part(holder: Event, key: str) -> Event:
    return value if isinstance(value := holder.get(key), dict) else {}


def _parts(holder: Event, key: str) -> list[Event]:
    values: Any = holder.get(key)
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []
