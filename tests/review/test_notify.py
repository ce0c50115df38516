import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from guard.records import notify as module
from guard.records.notify import notify
from guard.records.types import Seal
from tests.metrics.servers import ROOT, free_address
from tests.support.records import GUARD

BAD = Seal(run_id="r1", pipeline="blog", verdict="below_floor", reason="claude-haiku-4-5 is below the floor")
GOOD = Seal(run_id="r2", pipeline="blog", verdict="approved")


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr(module._post.retry, "sleep", lambda _: None)


@contextmanager
def webhook(*statuses):
    """The last status repeats, and None never answers. A GET is received as None."""
    received, ended = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["content-length"] or 0)) or "null"))
            if status := statuses[min(len(received), len(statuses)) - 1]:
                self.send_response_only(status)
                self.send_header("Location", "/SECRET-too")
                self.end_headers()
            else:
                ended.wait()
                self.send_error(400)

        do_GET = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/SECRET", received
        finally:
            ended.set()
            server.shutdown()


def test_it_posts_for_a_bad_run_and_a_recovered_one_but_not_a_healthy_one():
    with webhook(200) as (url, received):
        notes = [notify(url, seal, went_below=below) for seal, below in ((GOOD, False), (BAD, False), (GOOD, True))]
    bad, recovered = received
    assert notes == [None] * 3
    assert "model-floor show --run r1" in bad.pop("text")
    assert bad == {"pipeline": "blog", "run_id": "r1", "verdict": "below_floor", "reason": BAD.reason}
    assert (recovered["verdict"], "recovered" in recovered["text"]) == ("approved", True)


@pytest.mark.parametrize(
    ("statuses", "attempts"), [((503, 429, 204), 3), ((500,), 4), ((404,), 1), ((302, 200), 1), ((307, 200), 1)]
)
def test_only_what_may_yet_pass_is_sent_again_and_no_redirect_is_followed(statuses, attempts):
    with webhook(*statuses) as (url, received):
        note = notify(url, BAD, went_below=True)
    assert [message["run_id"] for message in received] == ["r1"] * attempts
    assert note is None if statuses[-1] == 204 else f"HTTP {statuses[0]}" in note and "SECRET" not in note


def test_a_webhook_that_never_answers_does_not_hold_the_job(monkeypatch):
    monkeypatch.setattr(module, "_SECONDS_IN_ALL", 0.05)
    with webhook(None) as (url, _):
        assert "no answer in time" in notify(url, BAD, went_below=True)


@pytest.mark.parametrize(
    "url", ["http://{}/SECRET", "http://{}/SECRET path", "SECRET", "SECRET://x", "http://{}/SECRETé"]
)
def test_a_bad_address_is_a_note_that_does_not_repeat_it(url):
    note = notify(url.format(free_address()), BAD, went_below=True)
    assert "webhook" in note
    assert "secret" not in note.lower() and "127.0.0.1" not in note


def test_names_and_reasons_stay_text_in_slack():
    odd = "`<!channel> @here\n<https://example.com|a&b> \ud83d"
    with webhook(200) as (url, received):
        notify(url, Seal(run_id="r", pipeline=odd, verdict="failed", reason=odd), went_below=False)
    (message,) = received
    assert message["reason"] == odd
    assert "<" not in message["text"] and "&lt;!channel&gt;" in message["text"]
    assert "@" not in re.sub(r"`[^`\n]*`", "", message["text"])


def test_the_recipe_in_the_docs_reports_the_bad_run_and_finds_it_again(newest_job, tmp_path):
    job = newest_job
    recipe = re.search(r"## Without Prometheus.*?```sh\n(.*?)```", (ROOT / "docs/monitoring.md").read_text(), re.S)[1]
    programs = tmp_path / "programs"
    programs.mkdir()
    (programs / "claude").symlink_to(job.client)
    (programs / "model-floor").symlink_to(GUARD)
    job.script = job.swapped
    with webhook(200) as (url, received):
        job.env |= {"WEBHOOK_URL": url, "PATH": f"{programs}:{job.env['PATH']}"}
        listed = job.call(["sh", "-c", recipe]).stdout
    (message,) = received
    assert (message["verdict"], message["run_id"] in listed) == ("below_floor", True)
