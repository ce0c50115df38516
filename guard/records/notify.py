"""Telling a webhook of a run that needs a person."""

import html
import threading
import urllib.request
from http.client import HTTPException
from queue import Empty, SimpleQueue
from urllib.error import HTTPError

import tenacity

from guard.base.codec import dumps
from guard.base.text import printable
from guard.judge.verdict import APPROVED
from guard.records.types import Seal

_SECONDS_IN_ALL = 12.0
_SECONDS_OF_SILENCE = 5.0


def notify(url: str, seal: Seal, *, went_below: bool) -> str | None:
    """Post, unless the run was healthy. Never raises: a failure comes back as a note for the user."""
    if seal.verdict == APPROVED and not went_below:
        return None
    # A socket's timeout bounds neither a name lookup nor a trickling answer, so the wait is for a thread.
    failures: SimpleQueue[str | None] = SimpleQueue()
    try:
        threading.Thread(target=lambda: failures.put(_deliver(url, seal)), daemon=True).start()
        failure = failures.get(timeout=_SECONDS_IN_ALL)
    except (Empty, RuntimeError):
        failure = "no answer in time"
    return failure and f"the webhook may not have heard of this run ({failure}). Check the address in notify."


def may_pass(error: BaseException) -> bool:
    """Whether a failed request is worth sending again."""
    if isinstance(error, HTTPError):
        return error.code >= 500 or error.code in (408, 429)
    return isinstance(error, OSError | HTTPException)


def _deliver(url: str, seal: Seal) -> str | None:
    """What went wrong, if anything. An error's own message may quote the URL, which is a secret."""
    try:
        _post(url, dumps(_message(seal)).encode())
    except HTTPError as error:
        return f"HTTP {error.code}"
    except Exception as error:
        cause = getattr(error, "reason", error)
        return getattr(cause, "strerror", None) or type(error).__name__
    return None


@tenacity.retry(
    retry=tenacity.retry_if_exception(may_pass),
    stop=tenacity.stop_after_attempt(4) | tenacity.stop_before_delay(_SECONDS_IN_ALL - _SECONDS_OF_SILENCE),
    wait=tenacity.wait_exponential(multiplier=0.5),
    reraise=True,
)
def _post(url: str, body: bytes) -> None:
    request = urllib.request.Request(url, body, {"Content-Type": "application/json", "User-Agent": "model-floor"})
    urllib.request.build_opener(_NoRedirects).open(request, timeout=_SECONDS_OF_SILENCE).close()


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object, **__: object) -> None:
        """urllib would follow with a GET, which drops the message and looks like success."""


def _message(seal: Seal) -> dict[str, str | None]:
    recovered = seal.verdict == APPROVED
    reason = seal.reason or ("it went below the floor and recovered" if recovered else None)
    lines = [
        f"model-floor: a run of {_as_text(seal.pipeline)} {'recovered' if recovered else 'is ' + seal.verdict}.",
        reason and _as_text(reason),
        _as_text(f"model-floor show --run {seal.run_id}"),
    ]
    text = "\n".join(filter(None, lines))
    return {"text": text, "pipeline": seal.pipeline, "run_id": seal.run_id, "verdict": seal.verdict, "reason": reason}


def _as_text(words: str) -> str:
    """Slack reads `<!channel>` even in code, and its like read `@channel` outside it."""
    return "`" + html.escape(printable(words, 500), quote=False).replace("`", "'") + "`"
