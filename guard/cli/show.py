"""`model-floor show`."""

from collections import Counter
from collections.abc import Sequence

import click

from guard.cli.json_output import print_json
from guard.cli.options import floor_options, state_option
from guard.cli.terminal import labelled, markdown_code, verdict_mark
from guard.config.sources import PolicyFlags, policy_in_force
from guard.records import types
from guard.records.sidecar import SUFFIX
from guard.records.state import StateDir
from guard.review.calls import describe_calls
from guard.review.report import Call, LaterHalt, RunReport, TimelineEvent
from guard.review.runs import report_of_artifact, report_of_last_run, report_of_run

_ROWS = 8  # in each section of the text form, which is to fit one screen
_LABEL = 10


@click.command()
@click.argument("path", metavar="[ARTIFACT]", required=False)
@click.option("--run", "run_id", metavar="ID", help="The run with this ID.")
@click.option("--last", is_flag=True, help="The run that was active last.")
@click.option("--pipeline", "name", metavar="NAME", help="With --last: of this pipeline.")
@click.option("--format", "form", type=click.Choice(["text", "markdown", "json"]), default="text")
@floor_options
@state_option
def command(
    path: str | None,
    run_id: str | None,
    last: bool,
    name: str | None,
    form: str,
    flags: PolicyFlags,
    state: StateDir,
) -> None:
    """For an artifact, it is the run that last changed it, with the verdict of `verify`, which has an exit status."""
    if sum(map(bool, (path, run_id, last))) != 1 or (name and not last):
        raise click.UsageError("Give one of ARTIFACT, --run ID, or --last [--pipeline NAME].")
    if path:
        report = report_of_artifact(state, path.removesuffix(SUFFIX), policy_in_force(flags))
    elif flags.values or flags.config:
        raise click.UsageError("--config, --floor and --effort go with ARTIFACT. A run is shown as it was sealed.")
    else:
        report = report_of_run(state, run_id) if run_id else report_of_last_run(state, name)
    if form == "markdown":  # which is for publishing, so it holds no command line and no path of this machine
        report.withheld = None
        click.echo(_markdown(report))
        return
    describe_calls(report.calls or [], report.sessions)
    if form == "json":
        print_json(report)
    else:
        click.echo(_text(report))


def _text(report: RunReport) -> str:
    lines = [f"{'Verdict':{_LABEL}}{verdict_mark(report.verdict)}"]
    for title, rows in _sections(report).items():
        shown = (
            rows if len(rows) <= _ROWS else [*rows[: _ROWS - 1], f"and {len(rows) - _ROWS + 1} more: see --format json"]
        )
        lines.append(labelled(title, _LABEL, shown, hang=2))
    return "\n".join(lines)


def _markdown(report: RunReport) -> str:
    lines = [f"### model-floor: {markdown_code(report.verdict)}", ""]
    for title, rows in _sections(report).items():
        if len(rows) == 1:
            lines.append(f"- **{title}**: {markdown_code(rows[0])}")
        else:
            lines += [f"- **{title}**", *(f"  - {markdown_code(row)}" for row in rows)]
    return "\n".join(lines)


def _sections(report: RunReport) -> dict[str, list[str]]:
    sections: dict[str, Sequence[str | None]] = {
        "Reason": [report.reason],
        "Note": report.remarks,
        "Run": [f"{report.run_id} of {report.pipeline}", _period(report)],
        "Session": report.sessions,
        "Floor": [_floor(report)],
        "Served": _served(report),
        "Timeline": [
            f"{each.timestamp[11:19]} {_event(each)}" for each in report.timeline if not isinstance(each, LaterHalt)
        ],
        "Refused": _folded([_denial(each) for each in report.denials]),
        "Calls": _calls(report.calls),
        "Cache": [f"${report.cache_write_usd:.4f} to write it again after switches"] if report.cache_write_usd else [],
        "Files": [_artifact(each) for each in report.artifacts],
        "Withheld": [report.withheld],
    }
    return {title: said for title, rows in sections.items() if (said := [row for row in rows if row])}


def _period(report: RunReport) -> str | None:
    first, last = report.started or report.ended, report.started and report.ended
    return first and first[:19].replace("T", " ") + (f" to {last[11:19]}" if last else "") + " UTC"


def _floor(report: RunReport) -> str:
    parts = [
        " or ".join(report.floor) or "none on record",
        report.effort and f"{report.effort} effort",
        "observed only" if report.mode == "observe" else None,
        report.witness and f"witnessed by the {report.witness}",
    ]
    return ", ".join(filter(None, parts))


def _served(report: RunReport) -> list[str]:
    def row(each: types.Served) -> str:
        return each.describe() + ("" if each.met else ", below the floor")

    rows = [row(each) for each in report.responses] + [f"{row(each)}, discarded" for each in report.discarded]
    rows += [f"{model} x{times}, in earlier turns" for model, times in report.earlier_below_floor.items()]
    return rows + [f"{model} as advisor, not judged" for model in report.advisors] or ["no responses on record"]


def _event(each: TimelineEvent) -> str:
    match each:
        case types.SwitchRecord():
            cause = f": {each.cause}" if each.cause else ""
            agent = f" in {each.agent}" if each.agent else ""
            floor = "below the floor" if each.floor == "below" else "within the floor"
            return f"{each.before or 'unknown'} to {each.after}{agent} ({each.source}{cause}), {floor}"
        case types.Retry():
            return f"attempt {each.attempt} on {each.model or 'the same model'}"
        case types.Rewound():
            return f"rewound the conversation of run {each.halted_run}"
        case _:
            return f"{each.event}: {each.reason}"


def _denial(each: types.Denial) -> str:
    return f"{f'switch to {each.after}' if each.after else each.tool or 'a prompt'}: {each.reason}"


def _calls(calls: list[Call] | None) -> list[str]:
    if calls is None:
        return ["not known here: they are in the journal of the machine that ran it"]
    rows = [
        " ".join(filter(None, (each.tool, each.file, "by", each.model, each.agent and f"in {each.agent}")))
        + (f": {each.what}" if each.what else "")
        for each in calls
    ]
    return _folded(rows) or ["none"]


def _artifact(each: types.SealedFile) -> str:
    if each.change == "none":
        return f"{each.file}: {'untouched' if each.sha256 else 'not written'}"
    change = each.change + (" by a command" if each.by_command else "")
    return f"{each.file}: {change}, {each.verdict}" + (f", SHA-256 {each.sha256[:12]}" if each.sha256 else "")


def _folded(rows: list[str]) -> list[str]:
    return [row if times == 1 else f"{row} ({times} times)" for row, times in Counter(rows).items()]
