"""The run and model behind each line of a file, from all the records in its checkout."""

import os
import re
import time
from contextlib import suppress
from typing import NamedTuple

from guard.base.files import located, read_bytes
from guard.base.git import GitError, git, git_line
from guard.policy.rules import Policy
from guard.repository.claims import assign
from guard.repository.lines import LARGEST_TEXT, Line, line_hash, whole_file_hash
from guard.repository.record import Credit, claims_of, credits_of, read_records, records_in
from guard.repository.review import top_of

_ORIGIN = re.compile(rb"^([0-9a-f]{40,}) \d+ \d+.*\n(?:[^\t].*\n)*?committer-time (-?\d+)\n", re.MULTILINE)


class Origin(NamedTuple):
    committed: float
    commit: str


def blame(file: str, policy: Policy) -> tuple[list[tuple[bytes, Credit | None]], list[str]]:
    """Each line's text with its credit, and the problems with the records."""
    content = read_bytes(file)
    top = top_of(os.path.dirname(located(file)))
    path = os.path.relpath(located(file), top)
    if b"\0" in content[:8000] or len(content) > LARGEST_TEXT:  # binary, as git tells
        texts, hashes = [b"(binary)"], [whole_file_hash(git_line(top, "hash-object", "--", path))]
        origins = [Origin(time.time(), "")]
    else:
        texts = content.removesuffix(b"\n").split(b"\n") if content else []
        hashes, origins = list(map(line_hash, texts)), _origins(top, path, len(texts))
    records, problems = read_records(records_in(top))
    newest_first = sorted(records.values(), key=lambda record: (record.began, record.seal.timestamp), reverse=True)
    credits = [credit for record in newest_first for credit in credits_of(record, policy)]

    def may_claim(credit: Credit, line: Line) -> bool:
        """Lines such as `}` repeat, and a run did not write those that were committed before it."""
        origin = origins[line.number]
        return origin.committed >= credit.record.began and origin.commit != credit.record.base

    oldest_first = sorted(range(len(texts)), key=lambda number: origins[number].committed)
    lines = [Line(path, "+" + hashes[number], number) for number in oldest_first]
    owners = assign(lines, claims_of(credits), lambda each: not os.path.lexists(os.path.join(top, each)), may_claim)
    by_number = dict(zip(oldest_first, owners, strict=True))
    return [(text, by_number[number]) for number, text in enumerate(texts)], problems


def _origins(top: str, path: str, count: int) -> list[Origin]:
    with suppress(GitError):  # the file is not committed
        found = _ORIGIN.findall(git(top, "blame", "--line-porcelain", "-w", "--", path))
        if len(found) == count:  # else a filter stands between the file and its blob
            return [Origin(int(seconds), commit.decode()) for commit, seconds in found]
    return [Origin(time.time(), "")] * count
