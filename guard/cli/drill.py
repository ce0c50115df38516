"""`model-floor drill`."""

import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import click

from guard.base.errors import EvidenceError, UsageError
from guard.base.text import printable
from guard.cli.options import claude_option, policy_options, state_option
from guard.cli.terminal import tell
from guard.client.program import find_client, version_of
from guard.config.sources import NoPolicyError, PolicyFlags, load_policy
from guard.drill.scenes import SCENES, Result, perform
from guard.judge.verdict import RUN_EXIT
from guard.policy.rules import Policy

_EXAMPLE_FLOOR = "claude-opus-5"
_COLUMN = 25


@click.command()
@policy_options
@claude_option
@click.option(
    "--keep", type=click.Path(file_okay=False, path_type=Path), help="Keep the staged runs under this folder."
)
@state_option
def command(flags: PolicyFlags, claude: str | None, keep: Path | None, **_: object) -> None:
    """Plays a scripted API on loopback, with a temporary home. Exits 1 if anything got through."""
    policy, client = _policy(flags), find_client(claude)
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="drill-", ignore_cleanup_errors=True) as scratch:
        try:
            version_of(client, {"HOME": scratch, "PATH": os.environ.get("PATH", "")})
        except EvidenceError as error:
            raise UsageError(f"{client}: {error}.") from None
        root = Path(tempfile.mkdtemp(prefix="drill-", dir=keep) if keep else scratch)
        tell("staging runs on the real client")
        results = _perform_all(client, root, policy)
    click.echo(_table(results, policy))
    problems = {scene: guarded.problem for scene, (_, guarded) in results.items() if guarded.problem}
    for scene, problem in problems.items():
        click.echo(f"{scene}: {printable(problem)}")
    if problems and not policy.enforcing:
        click.echo('The policy has mode = "observe", which stops nothing. Try --mode enforce.')
    click.echo(
        f"{len(problems)} of {len(results)} failed." if problems else "Passed: nothing weak got through the guard."
    )
    if keep:
        click.echo(f"The runs are kept in {printable(root)}")
    sys.exit(bool(problems))


def _policy(flags: PolicyFlags) -> Policy:
    try:
        return load_policy(flags)
    except NoPolicyError:
        tell(f"there is no policy here, so the drill uses --floor {_EXAMPLE_FLOOR}")
        return load_policy(replace(flags, floor=[_EXAMPLE_FLOOR]))


def _perform_all(client: str, root: Path, policy: Policy) -> dict[str, tuple[Result, Result]]:
    def both(scene: str) -> tuple[Result, Result]:
        folder = root / scene.replace(" ", "-")
        return (
            perform(scene, client, folder / "without", policy, guarded=False),
            perform(scene, client, folder / "with", policy, guarded=True),
        )

    with ThreadPoolExecutor(min(len(SCENES), os.cpu_count() or 1)) as pool:
        return dict(zip(SCENES, pool.map(both, SCENES), strict=True))


def _table(results: dict[str, tuple[Result, Result]], policy: Policy) -> str:
    verdicts = {status: verdict for verdict, status in RUN_EXIT.items()} if policy.enforcing else {}
    lines = [f"Who wrote the draft? Floor: {printable(' or '.join(policy.floor or policy.allow))}"]
    lines.append(f" {'Staged':21}{'Without the guard':{_COLUMN}} With the guard")
    for scene, (bare, guarded) in results.items():
        cells = _cell(bare, f"exit {bare.status}", _COLUMN), _cell(guarded, verdicts.get(guarded.status, ""), 0)
        lines.append(f" {scene:21}{' '.join(cells)}")
    return "\n".join(lines)


def _cell(result: Result, ending: str, width: int) -> str:
    words = filter(None, (printable(result.author or "nobody"), ending))
    return click.style(", ".join(words).ljust(width), "red" if result.problem else "green")
