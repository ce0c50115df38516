"""How `verify --diff` shows a review: as text, or as a pull request's summary."""

import os
from collections import Counter
from dataclasses import dataclass
from urllib.parse import quote

from guard.base.text import count, printable
from guard.cli.terminal import markdown_code, verdict_mark, wrapped
from guard.judge.verdict import APPROVED, WORST_FIRST
from guard.repository.lines import Line
from guard.repository.record import UNRECORDED, Credit, model_of, verdict_of
from guard.repository.review import Review

_MOST_ROWS = 40  # in each list of a summary, which GitHub cuts at 65,536 characters
_ORDER = (*WORST_FIRST[:-1], UNRECORDED, APPROVED)


@dataclass
class _Stretch:
    """Lines in a row that are not approved."""

    first: Line
    credit: Credit | None
    size: int = 1

    @property
    def place(self) -> str:
        start = self.first.number
        numbers = f":{start}" + (f"-{start + self.size - 1}" if self.size > 1 else "") if start else ""
        return self.first.own_path + numbers


def as_text(review: Review) -> str:
    rows = [f"{verdict_mark(review.verdict)}  {_headline(review)}"]
    details = [
        *review.problems,
        *(f"{count(lines, 'line')} {verdict}: {maker}" for maker, verdict, lines in _makers(review)),
    ]
    rows += [row for detail in details + _runs(review) for row in wrapped(detail, 2, hang=2)]
    for stretch in _stretches(review):
        removed = "" if stretch.first.is_added else " (removed)"
        rows.append(f"{verdict_mark(verdict_of(stretch.credit))}  {printable(stretch.place)}{removed}")
    return "\n".join(rows)


def as_markdown(review: Review) -> str:
    makers = [f"| {markdown_code(maker)} | {verdict} | {lines} |" for maker, verdict, lines in _makers(review)]
    blocks = [
        f"### model-floor: {review.verdict}",
        _headline(review) + ".",
        _listed("Records that can't be used", list(map(markdown_code, review.problems))),
        "\n".join(["| Written by | Verdict | Lines |", "|---|---|--:|", *makers]) if makers else "",
        _listed("Runs", list(map(markdown_code, _runs(review)))),
        _listed("Lines to read", [_link(review, stretch) for stretch in _stretches(review)]),
    ]
    return "\n\n".join(filter(None, blocks))


def _headline(review: Review) -> str:
    if not review.lines:
        return "No line has changed in the commits since the base"
    verdicts = Counter(verdict_of(credit) for _, credit in review.lines)
    parts = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in _ORDER if verdicts[verdict])
    files = {line.path for line, _ in review.lines}
    return f"{count(len(review.lines), 'line')} changed in {count(len(files), 'file')}: {parts}"


def _makers(review: Review) -> list[tuple[str, str, int]]:
    """Each with a verdict and a number of lines."""
    credits = {id(credit): credit for _, credit in review.lines}
    totals: Counter[tuple[str, str]] = Counter()
    for identity, lines in Counter(id(credit) for _, credit in review.lines).items():
        model = model_of(credit := credits[identity], review.policy)
        if credit and credit.work.by_command:
            model = f"a command of {model}" if model else "a hook or script"
        totals[model or "unknown", verdict_of(credit)] += lines
    return [(maker, verdict, lines) for (maker, verdict), lines in totals.most_common()]


def _runs(review: Review) -> list[str]:
    """Who served in each, and why its lines are not approved."""
    seals = {(credit.record.seal.run_id, credit.judgement): credit.record.seal for _, credit in review.lines if credit}
    return [
        f"run {run_id}, served by {', '.join(each.describe() for each in seal.responses) or 'no model'}: {judgement}"
        for (run_id, judgement), seal in seals.items()
    ]


def _stretches(review: Review) -> list[_Stretch]:
    """The worst first."""
    found: list[_Stretch] = []
    for line, credit in review.lines:
        last = found[-1] if found else None
        follows = last and (last.first.path, last.first.is_added, last.first.number + last.size)
        if last and follows == (line.path, line.is_added, line.number) and last.credit is credit:
            last.size += 1
        elif verdict_of(credit) != APPROVED:
            found.append(_Stretch(line, credit))
    return sorted(found, key=lambda stretch: _ORDER.index(verdict_of(stretch.credit)))


def _link(review: Review, stretch: _Stretch) -> str:
    """In a pull request's text, GitHub takes `..` for the repository."""
    server, repository = os.environ.get("GITHUB_SERVER_URL"), os.environ.get("GITHUB_REPOSITORY")
    line = stretch.first
    address = f"{server}/{repository}" if server and repository else ".."
    address += f"/blob/{review.head if line.is_added else review.since}/{quote(os.fsencode(line.own_path))}"
    address += f"?plain=1#L{line.number}-L{line.number + stretch.size - 1}" if line.number else ""
    model = model_of(stretch.credit, review.policy)
    notes = [verdict_of(stretch.credit), "" if line.is_added else "removed", model and markdown_code(model)]
    return f"[{markdown_code(stretch.place)}]({address}): {', '.join(filter(None, notes))}"


def _listed(title: str, rows: list[str]) -> str:
    more = [f"and {len(rows) - _MOST_ROWS} more"] if len(rows) > _MOST_ROWS else []
    return f"**{title}**\n\n" + "\n".join(f"- {row}" for row in rows[:_MOST_ROWS] + more) if rows else ""
