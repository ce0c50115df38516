"""`model-floor blame`."""

import sys

import click

from guard.base.text import printable
from guard.cli.json_output import print_json
from guard.cli.options import floor_options, json_option, state_option
from guard.cli.terminal import tell, verdict_mark
from guard.config.sources import PolicyFlags, policy_in_force
from guard.repository.blame import blame
from guard.repository.record import model_of, verdict_of


@click.command()
@click.argument("file")
@floor_options
@json_option
@state_option
def command(file: str, flags: PolicyFlags, as_json: bool, **_: object) -> None:
    """Reads the records that `run --git` left in the file's checkout. Exits 4 if one is damaged, else 0."""
    policy = policy_in_force(flags)
    lines, problems = blame(file, policy)
    rows = [
        {
            "line": number,
            "model": model_of(credit, policy),
            "verdict": verdict_of(credit),
            "run_id": credit.record.seal.run_id if credit else None,
            "by_command": bool(credit and credit.work.by_command),
        }
        for number, (_text, credit) in enumerate(lines, 1)
    ]
    if as_json:
        print_json(rows)
    else:
        makers = [printable(row["model"] or "-") + (" (command)" if row["by_command"] else "") for row in rows]
        width = max(map(len, makers), default=0)
        for row, maker, (text, credit) in zip(rows, makers, lines, strict=True):
            verdict = verdict_mark(verdict_of(credit)) + " " * (len("below_floor") - len(verdict_of(credit)))
            shown = printable(text.decode(errors="replace").rstrip("\r").expandtabs())
            click.echo(
                f"{verdict} {maker:{width}} {row['run_id'] or '-':24} {row['line']:{len(str(len(rows)))}}) {shown}"
            )
    for problem in problems:
        tell(problem)
    sys.exit(4 if problems else 0)
