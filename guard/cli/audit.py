"""`model-floor audit`."""

import gc
import os
import sys
from collections import Counter

import click

from guard.audit.reading import find_sessions, is_long_work, read_sessions
from guard.audit.report import Downgrade, SessionReport, judge_sessions
from guard.base.text import count, printable
from guard.cli.json_output import print_json
from guard.cli.options import json_option, policy_options, state_option
from guard.cli.terminal import tell, verdict_mark
from guard.client.folders import projects_folder
from guard.config.durations import moment
from guard.config.sources import PolicyFlags, load_policy
from guard.judge.verdict import APPROVED, BELOW_FLOOR, REVIEW_EXIT, Judgement, worst
from guard.records.state import StateDir

_SHOWN = 5
_CAUSES = {
    "started": "it started on that model",
    "requested": "that model was asked for",
    "not_as_requested": "another model answered than the one asked for",
    "api_handover": "the API handed the response over",
    "effort_changed": "the effort changed",
    "refusal": "fallback after a safeguard refusal",
    "unknown": "the transcript gives no cause",
}


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@policy_options
@click.option("--since", metavar="WHEN", help="Only responses since then: 7d, 12h, or a date like 2027-01-31 (UTC).")
@json_option
@state_option
def command(paths: tuple[str, ...], flags: PolicyFlags, since: str | None, as_json: bool, state: StateDir) -> None:
    """By default it reads the client's own folder. Exits 3 if any went below, else 4 if any is unverified."""
    gc.disable()  # millions of short-lived objects would trigger it, and none is in a cycle
    policy, start = load_policy(flags), moment(since) if since else None
    found = find_sessions(paths or list(filter(os.path.exists, [projects_folder()])), start)
    if not found:
        tell(f"found no transcripts in {', '.join(paths) or projects_folder()}")
    is_quiet = not (os.isatty(2) and is_long_work(found))
    with click.progressbar(length=len(found), label="Reading transcripts", hidden=is_quiet, file=sys.stderr) as bar:
        read = read_sessions(found, policy, start, bar.update)
    sessions = judge_sessions(read, policy)
    totals: Counter[str] = Counter()
    for session in sessions:
        for model, times in session.responses.items():
            totals[model] += times
    if as_json:
        print_json({"responses": dict(totals.most_common()), "sessions": sessions})
    else:
        listed = sorted((each for each in sessions if each.verdict != APPROVED), key=lambda each: each.began)
        click.echo("\n".join([*(line for each in listed for line in _lines(each)), *_totals(sessions, totals)]))
    verdict = worst(Judgement(APPROVED), *map(Judgement, {each.verdict for each in sessions})).verdict
    os._exit(REVIEW_EXIT[verdict])  # all is printed, and freeing every session would add a twentieth to the time


def _lines(session: SessionReport) -> list[str]:
    details = [session.path]
    details += [line for downgrade in session.downgrades[:_SHOWN] for line in _describe(downgrade)]
    if len(session.downgrades) > _SHOWN:
        details.append(f"and {len(session.downgrades) - _SHOWN} more: see --json")
    details += session.findings
    details += [f"{os.path.basename(each['path'])}: {each['problem']}" for each in session.damage]
    return [
        f"{verdict_mark(session.verdict)}  {printable(session.session)}",
        *(f"  {printable(d)}" for d in details),
        "",
    ]


def _describe(downgrade: Downgrade) -> list[str]:
    change = f"{downgrade.before} to {downgrade.model}" if downgrade.before else downgrade.model
    agent = f" in {downgrade.agent}" if downgrade.agent else ""
    cause = _CAUSES.get(downgrade.cause, f"fallback: {downgrade.cause}")
    lines = [f"{downgrade.timestamp[:16].replace('T', ' ')} UTC  {change}"]
    lines.append(f"  {count(downgrade.responses, 'response')}{agent}; {cause}")
    lines += [f"  {downgrade.reason}"] if ". " in str(downgrade.reason) else []  # it comes with a remedy
    lines += [f"  wrote {file}" for file in downgrade.files[:_SHOWN]]
    lines += [f"  and {len(downgrade.files) - _SHOWN} more files: see --json"] if len(downgrade.files) > _SHOWN else []
    calls = ", ".join(f"{tool} x{times}" for tool, times in downgrade.other_calls.items())
    return [*lines, f"  called {calls}"] if calls else lines


def _totals(sessions: list[SessionReport], totals: Counter[str]) -> list[str]:
    below = sum(session.verdict == BELOW_FLOOR for session in sessions)
    unverified = sum(session.verdict != APPROVED for session in sessions) - below
    lines = [f"{times:>9,}  {model}" for model, times in totals.most_common()]
    ending = f"; {unverified} can't be verified." if unverified else "."
    summary = f"{below} of {count(len(sessions), 'session')} went below the floor{ending}"
    lines = ["Responses  Model", *lines, ""] if lines else []
    if discarded := sum(times for session in sessions for times in session.discarded.values()):
        lines.append(f"Rewound, and not counted: {count(discarded, 'response')}.")
    if advisors := sorted({advisor for session in sessions for advisor in session.advisors}):
        lines.append(f"Advisors, which are not judged: {printable(', '.join(advisors))}.")
    return [*lines, summary]
