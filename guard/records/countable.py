"""The journal's records, cut down to what is counted."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec

from guard.base.codec import loads
from guard.records.verdict_type import Verdict


class Record(msgspec.Struct, tag_field="event", kw_only=True):
    v: Literal[1]
    timestamp: Annotated[datetime, msgspec.Meta(tz=True)]
    run_id: Annotated[str, msgspec.Meta(pattern=r"^[ -~]{0,200}$")] = ""


class Start(Record, tag="start"):
    lock: Annotated[str, msgspec.Meta(pattern=r"^[ -.0-~]{1,255}$")] | None = None  # a name, with no slash
    expect_every_seconds: float | None = None


class Switch(Record, tag="switch"):
    source: str
    floor: Literal["met", "below"]
    cache_write_usd: object = None  # a bad cost must not hide the switch


class SwitchDetail(Record, tag="switch_detail"):
    source: str
    cache_write_usd: object = None


class Denial(Record, tag="denial"):
    hook: str


class Error(Record, tag="error"):
    component: str


class Usage(Record, tag="usage"):
    responses: dict[str, Annotated[int, msgspec.Meta(ge=0, le=10**12)]]


class Seal(Record, tag="seal"):
    verdict: Verdict
    amends: Verdict | None = None


class Call(msgspec.Struct, tag_field="event", tag="call"):
    """Counts for nothing, but is most of a journal, so it is worth the fast path."""


Countable = Start | Switch | SwitchDetail | Denial | Error | Usage | Seal | Call

_EVENTS = {kind.__struct_config__.tag for kind in Record.__subclasses__()}
_decode = msgspec.json.Decoder(Countable).decode


def parse(line: bytes) -> Countable | None:
    """None for a blank line or an event that isn't counted. Raises ValueError for damage."""
    record: Countable
    try:
        record = _decode(line)
    except (ValueError, RecursionError):
        if line.isspace():
            return None
        fields = loads(line)  # unlike msgspec, it reads half a surrogate pair
        if isinstance(fields, dict) and isinstance(event := fields.get("event"), str) and event not in _EVENTS:
            return None
        record = msgspec.convert(fields, Countable)
    return record
