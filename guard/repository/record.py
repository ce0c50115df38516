"""A run's record in a repository: an in-toto Statement, for its writer and every reader."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Generic, Literal, NamedTuple, TypeVar

import msgspec

from guard.base.codec import dumps, loads
from guard.base.errors import EvidenceError, describe
from guard.base.files import read_bytes
from guard.judge.verdict import APPROVED, UNVERIFIED, Judgement, worst
from guard.policy.rules import Policy
from guard.records.rejudging import judge_seal
from guard.records.types import FORMAT_VERSION, Seal
from guard.repository.lines import RECORDS, SIGNATURE

LINES_TYPE = "urn:model-floor:lines:v1"
UNRECORDED = "unrecorded"

Predicate = TypeVar("Predicate")


class Subject(msgspec.Struct):
    name: str
    digest: dict[str, str]


class Statement(msgspec.Struct, Generic[Predicate], kw_only=True, rename="camel"):
    type: Literal["https://in-toto.io/Statement/v1"] = msgspec.field(
        default="https://in-toto.io/Statement/v1", name="_type"
    )
    subject: list[Subject]
    predicate_type: str
    predicate: Predicate

    def encoded(self) -> bytes:
        """With no line ending, so that no checkout changes it."""
        return dumps(msgspec.to_builtins(self)).encode()


class Work(msgspec.Struct, omit_defaults=True):
    """One model's lines in one file."""

    path: str
    model: str | None  # None for a hook or a script
    added: list[str]
    removed: list[str]
    by_command: bool = False
    doubt: str | None = None
    steps: list[tuple[str, str]] = []  # pairs of blobs, between which every changed line is the run's


class RunRecord(msgspec.Struct):
    seal: Seal
    began: int
    base: str | None  # the commit that the run began at
    files: list[Work]


class Credit(NamedTuple):
    """What a record says of a line."""

    record: RunRecord
    work: Work
    judgement: Judgement


def is_record(path: str) -> bool:
    folder, name = os.path.split(os.path.abspath(path))
    return folder.endswith("/" + RECORDS) and name.endswith(".json") and not name.endswith(SIGNATURE)


def parse_record(path: str, content: bytes) -> RunRecord:
    name = os.path.basename(path)
    try:
        statement = msgspec.convert(loads(content), Statement[RunRecord])
    except ValueError as error:
        raise EvidenceError(f"the record {name} is damaged, or from a later release: {error}") from None
    record = statement.predicate
    if statement.predicate_type != LINES_TYPE or record.seal.v > FORMAT_VERSION:
        raise EvidenceError(f"the record {name} was written by a later release. Upgrade model-floor")
    if name != f"{record.seal.run_id}.json":  # a copy would claim each line a second time
        raise EvidenceError(f"the record {name} is a copy of another run's")
    return record


def records_in(top: str) -> list[str]:
    """The paths of a checkout's records, and of their signatures."""
    return [str(path) for path in Path(top, RECORDS).glob("*.json")]


def read_records(
    paths: Iterable[str], read: Callable[[str], bytes] = read_bytes
) -> tuple[dict[str, RunRecord], list[str]]:
    """Those among these files, by path, and a problem for each that can't be used."""
    records, problems = {}, []
    for path in filter(is_record, paths):
        try:
            records[path] = parse_record(path, read(path))
        except (EvidenceError, OSError) as error:
            problems.append(describe(error))
    return records, problems


def credits_of(record: RunRecord, in_force: Policy | None, doubt: str | None = None) -> list[Credit]:
    """A line has the verdict of its run."""
    judgement = judge_seal(record.seal, in_force)
    return [Credit(record, work, with_doubt(judgement, work.doubt or doubt)) for work in record.files]


def with_doubt(judgement: Judgement, doubt: str | None) -> Judgement:
    return worst(judgement, Judgement(UNVERIFIED if doubt else APPROVED, doubt))


def claims_of(credits: list[Credit]) -> Iterator[tuple[str, str, Credit]]:
    for credit in credits:
        for sign, hashes in (("+", credit.work.added), ("-", credit.work.removed)):
            yield from ((credit.work.path, sign + each, credit) for each in hashes)


def verdict_of(credit: Credit | None) -> str:
    return credit.judgement.verdict if credit else UNRECORDED


def model_of(credit: Credit | None, policy: Policy) -> str | None:
    """Its canonical name, if it has one."""
    name = credit.work.model if credit else None
    return policy.canonical(name) if name and policy.model(name) else name
