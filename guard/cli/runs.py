"""`model-floor runs`."""

from functools import cache

import click

from guard.base.clock import timestamp
from guard.base.text import printable
from guard.cli.json_output import print_json
from guard.cli.options import json_option, state_option
from guard.cli.terminal import tell, verdict_mark
from guard.config.durations import moment
from guard.judge.verdict import WORST_FIRST
from guard.records.state import StateDir
from guard.review.listing import ListedRun, list_runs
from guard.review.report import IN_PROGRESS

_HEADINGS = ("Started (UTC)", "Run", "Pipeline", "Verdict", "Reason or models")


@click.command()
@click.option("--pipeline", metavar="NAME", help="Only this pipeline's.")
@click.option(
    "--verdict", "verdicts", type=click.Choice([*WORST_FIRST, IN_PROGRESS]), multiple=True, help="Repeatable."
)
@click.option("--since", metavar="WHEN", help="Started or ended since: 7d, 12h, or a date like 2027-01-31 (UTC).")
@json_option
@state_option
def command(pipeline: str | None, verdicts: tuple[str, ...], since: str | None, as_json: bool, state: StateDir) -> None:
    """Oldest first. `show --run ID` tells the rest."""
    runs = list_runs(state, pipeline, timestamp(moment(since).timestamp()) if since else "")
    runs = [run for run in runs if not verdicts or run.verdict in verdicts]
    if as_json:
        print_json(runs)
    elif runs:
        click.echo(_table(runs))
    else:
        tell(f"found no such run in {state.path}")


def _table(runs: list[ListedRun]) -> str:
    """One line a run, however long, so that grep finds it whole."""
    rows = [_HEADINGS, *(tuple(map(_cell, _row(run))) for run in runs)]
    time, run_id, name, verdict = (max(len(row[column]) for row in rows) for column in range(4))
    mark = cache(lambda word: (word if word in _HEADINGS else verdict_mark(word)) + " " * (verdict - len(word)))
    return "\n".join(
        f"{row[0]:{time}}  {row[1]:{run_id}}  {row[2]:{name}}  {mark(row[3])}  {row[4]}".rstrip() for row in rows
    )


def _row(run: ListedRun) -> tuple[str, ...]:
    detail = run.reason or ", ".join(run.models) + (", after a retry" if run.recovered else "")
    return (run.started or run.ended or "")[:19].replace("T", " "), run.run_id, run.pipeline, run.verdict, detail


def _cell(text: str) -> str:
    return text if text.isprintable() else printable(text)  # the test is far quicker
