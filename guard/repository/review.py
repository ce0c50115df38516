"""The verdict on each line that the commits since a base added or removed."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from io import BytesIO
from typing import TYPE_CHECKING

from guard.artifacts.git_history import logged_steps, steps_in
from guard.base.codec import digest_bytes
from guard.base.errors import UsageError
from guard.base.files import located
from guard.base.git import GitError, git, git_line, separated
from guard.config.sources import DEFAULT_FILE, NoPolicyError, PolicyFlags, build_policy, policy_variables
from guard.judge.verdict import APPROVED, BELOW_FLOOR, UNVERIFIED, WORST_FIRST, Verdict
from guard.policy.rules import Policy
from guard.repository.claims import assign
from guard.repository.lines import RECORDS, SIGNATURE, Line, changed_lines
from guard.repository.record import (
    Credit,
    RunRecord,
    claims_of,
    credits_of,
    is_record,
    read_records,
    records_in,
    verdict_of,
)

if TYPE_CHECKING:
    from guard.repository.signatures import PublicKey


@dataclass
class Review:
    since: str  # the merge base
    head: str
    policy: Policy
    lines: list[tuple[Line, Credit | None]]
    problems: list[str]  # with the records
    allow_unrecorded: bool

    @property
    def verdict(self) -> Verdict:
        found = {credit.judgement.verdict for _, credit in self.lines if credit}
        if self.problems or not (self.allow_unrecorded or all(credit for _, credit in self.lines)):
            found.add(UNVERIFIED)
        return min(found, key=WORST_FIRST.index, default=APPROVED)

    def counts(self) -> dict[str, Counter[str]]:
        """By file, then by verdict."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for line, credit in self.lines:
            counts[line.path][verdict_of(credit)] += 1
        return counts


def review(base: str, flags: PolicyFlags, key: "PublicKey | None", *, allow_unrecorded: bool) -> Review:
    top = top_of(flags.folder)
    head = _commit(top, "HEAD", "nothing is committed yet, and --diff judges commits.")
    tip = _commit(top, base, f"{base} is not a commit here. Fetch it; with actions/checkout, set fetch-depth: 0.")
    since, policy = _merge_base(top, base, tip, head), _policy(top, base, tip, flags)
    credits, problems = _credits_since(top, since, head, policy, key)
    lines = _owned(top, head, changed_lines(top, since, head), credits)
    if not all(owner for _, owner in lines):
        left, damaged = _left_by_weak_runs(top, tip, policy)
        lines = [(line, owner or left.get((line.path, line.blobs[1]))) for line, owner in lines]
        if allow_unrecorded and not all(owner for _, owner in lines):
            remedy = "Check what its run left behind, then remove it in a pull request of its own"
            problems += [f"in {base}, {each}. The unrecorded lines may be that run's. {remedy}" for each in damaged]
    return Review(since, head, policy, lines, problems, allow_unrecorded)


def _credits_since(
    top: str, since: str, head: str, policy: Policy, key: "PublicKey | None"
) -> tuple[list[Credit], list[str]]:
    """From the records that the commits added, with their problems. The worst come first, and so claim a line first."""
    steps = list(steps_in(git(top, "diff-tree", "-r", "-z", "--no-renames", since, head, "--", RECORDS)))
    changed = [step.path for step in steps if step.status not in ("A", "D") and is_record(step.path)]
    files = _contents(top, {step.path: step.new_blob for step in steps if step.status != "D"})
    records, problems = read_records((path for path in files if path not in changed), files.__getitem__)
    problems += [f"the record {os.path.basename(path)} was changed after it was merged" for path in changed]
    credits = []
    for path, record in records.items():
        objection = key.objection(files.get(path + SIGNATURE), digest_bytes(files[path]), []) if key else None
        credits += credits_of(record, policy, objection and f"its record can't approve: {objection}")
    ever_added = logged_steps(top, "--diff-filter=A", f"{since}..{head}", "--", RECORDS)
    removed = _contents(top, {step.path: step.new_blob for step in ever_added if step.path not in files})
    records, damaged = read_records(removed, removed.__getitem__)
    problems += [f"{each}. Removing it does not show who wrote its lines: put back a sound copy" for each in damaged]
    credits += _refusing(records.values(), policy)
    return sorted(credits, key=lambda credit: WORST_FIRST.index(credit.judgement.verdict)), problems


def _owned(top: str, head: str, lines: list[Line], credits: list[Credit]) -> list[tuple[Line, Credit | None]]:
    paths = cache(lambda: set(separated(git(top, "ls-tree", "-r", "-z", "--name-only", head))))
    owners = assign(lines, claims_of(credits), lambda path: path not in paths())
    by_path = defaultdict(list)
    for credit in credits:
        by_path[credit.work.path].append(credit)
    of_steps = cache(lambda path, blobs: _credit_for_steps(by_path[path], *blobs))

    def settle(line: Line, owner: Credit | None) -> Credit | None:
        old, new = line.blobs
        if not line.number and old != new:  # a whole file holds the work of all who changed it
            path = owner.work.path if owner else line.path
            refusal = next((each for each in by_path[path] if each.judgement.verdict != APPROVED), None)
            owner = refusal or (of_steps(path, line.blobs) and owner)
        return owner or of_steps(line.path, line.blobs)

    return [(line, settle(line, owner)) for line, owner in zip(lines, owners, strict=True)]


def _left_by_weak_runs(top: str, tip: str, policy: Policy) -> tuple[dict[tuple[str, str], Credit], list[str]]:
    """Files by path and blob, from the records of the base and the checkout, and the problems with the base's."""
    entries = (entry.partition("\t") for entry in separated(git(top, "ls-tree", "-r", "-z", tip, "--", RECORDS)))
    files = _contents(top, {f"{top}/{path}": facts.split()[2] for facts, _, path in entries})
    merged, damaged = read_records(files, files.__getitem__)
    others, _ = read_records(path for path in records_in(top) if path not in files)
    credits = _refusing((merged | others).values(), policy)
    return {(each.work.path, new): each for each in credits for _, new in each.work.steps if new.strip("0")}, damaged


def _refusing(records: Iterable[RunRecord], policy: Policy) -> list[Credit]:
    """A record that the branch does not add can't approve, but what it refuses stays refused."""
    credits = (credit for record in records for credit in credits_of(record, policy))
    return [credit for credit in credits if credit.judgement.verdict == BELOW_FLOOR]


def _credit_for_steps(credits: list[Credit], old: str, new: str) -> Credit | None:
    """A diff across several changes can show a line as moved that none of them touched. Such a line goes with the
    worst of the runs, if their steps alone lead from the old text to the new."""
    reached: set[str] = set()
    steps = [step for credit in credits for step in credit.work.steps]
    while more := {after for before, after in steps if before == old or before in reached} - reached:
        reached |= more
    return credits[0] if new in reached and old != new else None


def top_of(folder: str) -> str:
    try:
        return git_line(folder, "rev-parse", "--show-toplevel")
    except GitError as error:
        raise UsageError(f"this needs a git checkout, and none can be read at {folder}. {error}") from None


def _commit(top: str, name: str, otherwise: str) -> str:
    try:
        return git_line(top, "rev-parse", "--verify", "--end-of-options", name + "^{commit}")
    except GitError:
        raise UsageError(otherwise) from None


def _merge_base(top: str, base: str, tip: str, head: str) -> str:
    try:
        return git_line(top, "merge-base", tip, head)
    except GitError:
        if git_line(top, "rev-parse", "--is-shallow-repository") == "true":
            remedy = "Run git fetch --unshallow; with actions/checkout, set fetch-depth: 0."
            raise UsageError(f"this clone is too shallow to show where HEAD left {base}. {remedy}") from None
        raise UsageError(
            f"{base} and HEAD share no commit. Name the branch that this one will be merged into."
        ) from None


def _policy(top: str, base: str, tip: str, flags: PolicyFlags) -> Policy:
    """From the base, so that a pull request can't lower its own floor."""
    flags = replace(flags, config=flags.config or os.environ.get("MODEL_FLOOR_CONFIG"))
    files = (
        [located(flags.file)]
        if flags.file
        else [f"{os.path.realpath(each)}/{DEFAULT_FILE}" for each in (flags.folder, top)]
    )
    if not files[0].startswith(top + "/"):  # the reviewer's own
        return build_policy(flags, flags.read_file(), policy_variables())
    for file in files:
        with suppress(GitError):
            content = git(top, "cat-file", "blob", f"{tip}:{os.path.relpath(file, top)}")
            return build_policy(replace(flags, config=file), content, policy_variables())
    if not flags.config:
        with suppress(NoPolicyError):
            return build_policy(flags, b"", policy_variables())
    name = os.path.relpath(files[-1], top)
    raise UsageError(f"no floor is set: the policy comes from the base, and {base} has no {name}. Pass --floor alone.")


def _contents(top: str, blobs: dict[str, str]) -> dict[str, bytes]:
    """By the same paths."""
    output = BytesIO(git(top, "cat-file", "--batch=%(objectsize)", feed="\n".join(blobs.values()).encode()))
    contents = (output.read(int(size) + 1)[:-1] if size.strip().isdigit() else b"" for size in output)
    return dict(zip(blobs, contents, strict=True))
