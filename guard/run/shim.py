"""The `claude` that a run puts first on PATH, and in the client's place behind a wrapper. It joins that run."""

import json
import os
import signal
import sys
from typing import Any, NoReturn

from guard.base.errors import describe
from guard.base.files import write_all
from guard.client.command import Command
from guard.client.payloads import signed
from guard.hooks.boundary import StubError, ask, connect
from guard.judge.verdict import RUN_EXIT, UNVERIFIED
from guard.run.output import Output, StreamOutput
from guard.run.process import Supervisor

JOIN_VARIABLE = "MODEL_FLOOR_JOIN"  # the run's socket, for a stand-in inside it
SHIM_FOLDER = "model-floor-shim"


def is_shim_folder(folder: str) -> bool:
    return os.path.basename(folder) == SHIM_FOLDER


def main(words: list[str]) -> NoReturn:
    """The words are the run's socket, this client's role, its program and its arguments."""
    try:
        sys.exit(_join(words[0], words[1], Command.parse(words[2:])))
    except (OSError, StubError) as error:
        _tell(f"the run that this client belongs to can't be reached: {describe(error)}")
        sys.exit(RUN_EXIT[UNVERIFIED])


def _join(socket: str, role: str, command: Command) -> int:
    def request(*words: str) -> dict[str, Any]:
        answer: dict[str, Any] = json.loads(ask(connect(socket), list(words), b"")[1])
        return answer

    admitted = request(role, *command.words)
    if "words" not in admitted:
        _tell(admitted["objection"])
        return int(admitted["status"])
    words, environment, member = admitted["words"], admitted["environment"], admitted.get("member")
    if not member or (os.isatty(1) and not command.is_headless):  # there is no output for us to hold back
        for name in ("SIGPIPE", "SIGXFSZ"):  # Python ignores these, and the client would inherit that
            signal.signal(getattr(signal, name), signal.SIG_DFL)
        os.execvpe(words[0], words, environment)
    supervisor, output = Supervisor(), Output(live=not admitted["enforcing"])
    if command.streams_output:
        output = StreamOutput(
            objection=lambda _, response_id: request("result", member, response_id or "")["objection"],
            user_has_hooks=lambda: admitted["has_hooks"],
        )
    supervisor.run(words, environment, output)
    ending = request("ended", member, str(supervisor.exit_status))
    output.finish(release=not ending["objection"])
    if ending["objection"]:
        _tell(ending["objection"])
    return int(ending["status"]) or supervisor.exit_status


def _tell(message: str) -> None:
    write_all(2, f"{signed(message)}\n".encode())
