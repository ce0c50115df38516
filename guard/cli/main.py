"""The command group and its error boundary."""

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from guard import __version__
from guard.base.errors import EvidenceError, GuardError, describe
from guard.cli.terminal import tell

# A command's module is imported only when it is called, so each pays for its own libraries alone.
COMMANDS = {
    "run": "Guard a `claude -p` command, or a whole script, from start to finish.",
    "verify": "Check that artifacts, or the lines of a diff, were made by approved models.",
    "blame": "Show which model wrote each line of a file.",
    "attest": "Sign approved artifacts and records.",
    "runs": "List runs with their verdicts.",
    "show": "Show what happened in a run.",
    "audit": "Find sessions in existing transcripts that went below a floor.",
    "check": "Say whether model names meet the policy.",
    "exporter": "Give the journal's counts to Prometheus.",
    "install": "Add the hooks to a settings file.",
    "uninstall": "Take the hooks out of a settings file.",
    "doctor": "Prove that the installed hooks fire, and name what is weak.",
    "drill": "Stage downgrades on the real client, with no key and no spend.",
    "hook": "Answer one hook payload from standard input.",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"guard.cli.{cmd_name}").command
        command.help = f"{COMMANDS[cmd_name]}\n\n{command.help or ''}"
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def group() -> None:
    """Keep unattended Claude Code runs from filing the work of a weaker model."""


@contextmanager
def errors_as_exits() -> Iterator[None]:
    try:
        yield
    except (GuardError, OSError) as error:
        tell(describe(error))
        sys.exit(4 if isinstance(error, EvidenceError) else 2)
    except ImportError as error:
        tell(f"this installation is broken: {error}. Install it again")
        sys.exit(4)
    finally:
        gc.freeze()  # spares the interpreter a search for cycles on its way out


def main() -> None:
    # Where rich is installed, structlog spends 30 ms importing it for a renderer that we don't use.
    sys.modules["rich"] = None  # type: ignore[assignment]
    with errors_as_exits():
        group(prog_name="model-floor")
