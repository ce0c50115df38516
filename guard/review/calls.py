"""What a run's calls were. Records hold only a hash of each input, so this asks the transcripts."""

import glob
from collections.abc import Iterator
from contextlib import suppress

from guard.base.codec import dumps, loads, text_of
from guard.base.files import reading
from guard.base.text import printable
from guard.client.folders import projects_folder, subagent_transcripts
from guard.client.lines import Block, decode_line
from guard.review.report import Call

_LONGEST = 200


def describe_calls(calls: list[Call], sessions: list[str]) -> None:
    """Fill in `what`, except where the record names a file: the rest of that input is the file's text."""
    wanted = {call.call_id: call for call in calls if call.call_id and not call.file}
    for session in sessions if wanted else ():
        with suppress(OSError, ValueError):  # the client deletes old transcripts, and another user's can't be read
            for block in _calls_in(session):
                if block.id in wanted:
                    given = loads(block.input)
                    command = text_of(given, "command") if isinstance(given, dict) else None
                    wanted[block.id].what = printable(command or dumps(given), _LONGEST)


def _calls_in(session: str) -> Iterator[Block]:
    for transcript in glob.glob(f"{glob.escape(projects_folder())}/*/{glob.escape(session)}.jsonl"):
        for path in (transcript, *subagent_transcripts(transcript).values()):
            with reading(path) as file:
                for data in file:
                    if b'"tool_use"' in data and (line := decode_line(data)):
                        yield from (block for block in line.blocks if block.type == "tool_use")
