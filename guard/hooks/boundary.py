"""The fail-closed boundary. It imports nothing that can fail, and turns every failure within it into a reply."""

import _signal  # type: ignore[import-not-found]
import gc
import os

_FIRST_DEADLINE = 20  # seconds to read the payload and the policy; each event then sets its own
_RECORD_DEADLINE = 5
_FATAL_SIGNALS = ("SIGALRM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU")
_LEFT_TO_THE_SHELL = 70


class SignalError(Exception):
    pass


def main(words: list[str]) -> None:
    gc.disable()  # the process is too short-lived to gain from it
    observing = "--mode observe" in " ".join(words).replace("=", " ")
    refusal = 0 if observing else 2
    # A registered command has a shell around it, which blocks and leaves a trace when this can't.
    last_resort = _LEFT_TO_THE_SHELL if "--scope" in words else refusal
    outcome = last_resort, "", "model-floor: the guard can't be loaded. Install it again"
    try:
        # The client's SIGTERM cancels a call, in healthy runs too, so it is no failure.
        _signal.signal(_signal.SIGTERM, lambda *_: os._exit(refusal))
        for name in _FATAL_SIGNALS:
            _signal.signal(getattr(_signal, name), _interrupt)
        _signal.alarm(_FIRST_DEADLINE)
        from guard.hooks.dispatch import Dispatch

        dispatch = Dispatch()
        try:
            outcome = dispatch.answer(words).parts
        except Exception as error:
            outcome = dispatch.failure(error).parts
            _signal.alarm(_RECORD_DEADLINE)
            dispatch.record(error)
    finally:
        _leave(*outcome)


def _interrupt(number: int, _: object) -> None:
    raise SignalError("its deadline passed" if number == _signal.SIGALRM else f"it received signal {number}")


def _leave(status: int, stdout: str, stderr: str) -> None:
    """Without the interpreter's shutdown, which is slow and could change the status."""
    try:
        for descriptor, text in ((1, stdout), (2, stderr)):
            if text:
                os.write(descriptor, text.encode(errors="backslashreplace") + b"\n")
    finally:
        os._exit(status)
