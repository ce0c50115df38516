"""`model-floor show`."""

import dataclasses
import re
from collections import Counter

import click

from guard.base.text import printable
from guard.cli.options import state_option
from guard.cli.terminal import labelled, print_json, verdict_mark
from guard.records.journal import Record
from guard.records.sidecar import SUFFIX
from guard.records.state import StateDir
from guard.review.runs import RunReport, report_of_artifact, report_of_last_run, report_of_run

_ROWS = 8  # in each section of the text form, which is to fit one screen
_LABEL = 10


@click.command()
@click.argument("artifact", required=False)
@click.option("--run", "run_id", metavar="ID", help="The run with this ID.")
@click.option("--last", is_flag=True, help="The run that was active last.")
@click.option("--pipeline", metavar="NAME", help="With --last: of this pipeline.")
@click.option("--format", "form", type=click.Choice(["text", "markdown", "json"]), default="text")
@state_option
def command(
    artifact: str | None, run_id: str | None, last: bool, pipeline: str | None, form: str, state: StateDir
) -> None:
    """For an artifact, it is the run that last changed it. Use `verify` for an exit status."""
    if sum(map(bool, (artifact, run_id, last))) != 1 or (pipeline and not last):
        raise click.UsageError("Give one of ARTIFACT, --run ID, or --last [--pipeline NAME].")
    if artifact:
        report = report_of_artifact(state, artifact.removesuffix(SUFFIX))
    else:
        report = report_of_run(state, run_id) if run_id else report_of_last_run(state, pipeline)
    if form == "json":
        print_json(dataclasses.asdict(report))
    else:
        click.echo(_text(report) if form == "text" else _markdown(report))


def _text(report: RunReport) -> str:
    lines = [f"{'Verdict':{_LABEL}}{verdict_mark(report.verdict)}"]
    for title, rows in _sections(report).items():
        shown = (
            rows if len(rows) <= _ROWS else [*rows[: _ROWS - 1], f"and {len(rows) - _ROWS + 1} more: see --format json"]
        )
        lines.append(labelled(title, _LABEL, shown, hang=2))
    return "\n".join(lines)


def _markdown(report: RunReport) -> str:
    lines = [f"### model-floor: {_code(report.verdict)}", ""]
    for title, rows in _sections(report).items():
        if len(rows) == 1:
            lines.append(f"- **{title}**: {_code(rows[0])}")
        else:
            lines += [f"- **{title}**", *(f"  - {_code(row)}" for row in rows)]
    return "\n".join(lines)


def _code(text: str) -> str:
    """Names come from gateways and MCP servers, so markup in them must stay text."""
    shown = printable(text)
    if re.fullmatch(r"[\w .,:;/()'$=-]+", shown):
        return f"`{shown}`"
    return "<code>" + re.sub(r"[^a-zA-Z0-9 ,.-]", lambda match: f"&#{ord(match[0])};", shown) + "</code>"


def _sections(report: RunReport) -> dict[str, list[str]]:
    times = " to ".join(
        _time(moment, date=moment is report.started) for moment in (report.started, report.ended) if moment
    )
    served = [_served(each) for each in report.responses] + [f"{_served(each)}, discarded" for each in report.discarded]
    served += [f"{model} x{times}, in earlier turns" for model, times in report.earlier_below_floor.items()]
    sections = {
        "Reason": [report.reason] if report.reason else [],
        "Run": [f"{report.run_id} of {report.pipeline}", *([f"{times} UTC"] if times else [])],
        "Floor": [
            (" or ".join(report.floor) or "none on record") + (", observed only" if report.mode == "observe" else "")
        ],
        "Served": served or ["no responses on record"],
        "Timeline": [f"{_time(each.get('timestamp'))} {_event(each)}".strip() for each in report.timeline],
        "Refused": _folded([_denial(each) for each in report.denials]),
        "Calls": _calls(report.calls),
        "Cache": [f"${report.cache_write_usd:.4f} to write it again after switches"] if report.cache_write_usd else [],
        "Files": [_artifact(each) for each in report.artifacts],
    }
    return {title: rows for title, rows in sections.items() if rows}


def _time(moment: object, *, date: bool = False) -> str:
    return str(moment or "")[0 if date else 11 : 19].replace("T", " ")


def _served(each: Record) -> str:
    agent = f" in {each['agent']}" if each.get("agent") else ""
    return f"{each.get('model')} x{each.get('count')}{agent}{'' if each.get('met') else ', below the floor'}"


def _event(each: Record) -> str:
    match each["event"]:
        case "switch":
            cause = f": {each['cause']}" if each.get("cause") else ""
            agent = f" in {each['agent']}" if each.get("agent") else ""
            floor = "below the floor" if each.get("floor") == "below" else "within the floor"
            return f"{each.get('from') or 'unknown'} to {each.get('to')}{agent} ({each.get('source')}{cause}), {floor}"
        case "retry":
            return f"attempt {each.get('attempt')} on {each.get('model') or 'the same model'}"
        case "rewind":
            return f"rewound the conversation of run {each.get('halted_run')}"
        case "later_halt":
            return f"later, run {each.get('run')} was halted and left the file untouched"
        case event:
            return f"{event}: {each.get('reason')}"


def _denial(each: Record) -> str:
    what = f"switch to {each['to']}" if "to" in each else each.get("tool") or "a prompt"
    return f"{what}: {each.get('reason')}"


def _calls(calls: list[Record] | None) -> list[str]:
    if calls is None:
        return ["not known here: they are in the journal of the machine that ran it"]
    labels = [
        " ".join(str(word) for word in (each.get("tool"), each.get("file"), "by", each.get("model")) if word)
        for each in calls
    ]
    return _folded(labels) or ["none"]


def _artifact(each: Record) -> str:
    if each.get("change") == "none":
        return f"{each.get('file')}: {'untouched' if each.get('sha256') else 'not written'}"
    return f"{each.get('file')}: {each.get('change')}, {each.get('verdict')}, SHA-256 {str(each.get('sha256'))[:12]}"


def _folded(rows: list[str]) -> list[str]:
    return [row if times == 1 else f"{row} ({times} times)" for row, times in Counter(rows).items()]
