import base64
import os
import socket
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.error import HTTPError

import pytest

from guard.metrics.journals import Journals
from guard.metrics.push import Gateway
from tests.metrics.history import History, Metrics
from tests.metrics.servers import (
    EXPORTER,
    call,
    eventually,
    exporter,
    get,
    output_of,
    program,
    pushgateway,
    running,
    scrape,
    server,
)


@contextmanager
def gateway_answering(*statuses):
    """Yields its address and the requests' headers. The last status repeats."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_PUT(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(statuses[min(len(requests), len(statuses) - 1)])
            requests.append(self.headers)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as gateway:
        threading.Thread(target=gateway.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{gateway.server_port}", requests
        gateway.shutdown()


def test_it_serves_a_state_folder_that_appears_later(tmp_path):
    with exporter("--state-dir", tmp_path / "state", "--cache-dir", tmp_path / "cache") as address:
        assert scrape(address).counters == {}
        History(tmp_path).run()
        assert scrape(address)("runs_total", pipeline="blog") == 1
        with pytest.raises(HTTPError, match="404"):
            get(f"http://{address}/other")


def test_with_no_host_it_listens_on_loopback_and_stops_cleanly(history):
    with running(*EXPORTER, "--listen", ":0", *history.flags, stderr=subprocess.PIPE, text=True) as process:
        assert "event=listening host=127.0.0.1 " in process.stderr.readline()
        process.terminate()
        assert process.wait() == 0


def test_once_alone_prints_metrics_that_promtool_accepts(history):
    history.run("below_floor", switch=("auto", "below"), expect_every_seconds=60)
    text = output_of(*EXPORTER, "--once", *history.flags)
    assert Metrics(text)("switches_total") == 1
    output_of(program("promtool"), "check", "metrics", input=text)


def test_node_exporter_serves_the_textfile_whatever_the_umask(history, tmp_path):
    history.run("failed", switch=("silent", "met"))
    file = tmp_path / "model-floor.prom"
    output_of(*EXPORTER, "--once", "--textfile", file, *history.flags, umask=0o077)
    assert file.stat().st_mode & 0o777 == 0o644
    flags = ["--collector.disable-defaults", "--collector.textfile", f"--collector.textfile.directory={tmp_path}"]
    with server("prometheus-node-exporter", *flags) as address:
        text = get(f"http://{address}/metrics")
    assert "node_textfile_scrape_error 0" in text
    assert Metrics(text).counters == history.scrape().counters
    assert len(Metrics(text).matching("cause_timestamp_seconds")) == 2


def test_a_repeating_exporter_publishes_once_more_when_stopped(history, tmp_path):
    file = tmp_path / "model-floor.prom"
    with running(*EXPORTER, "--textfile", file, "--interval", 120, *history.flags) as process:
        eventually(file.exists)
        history.run()
        process.terminate()
        assert process.wait() == 0
    assert Metrics(file.read_text())("runs_total") == 1


def test_a_healthy_runners_push_does_not_erase_anothers_fallback(tmp_path):
    fell, healthy = History(tmp_path / "a"), History(tmp_path / "b")
    fell.run("below_floor", switch=("auto", "below"))
    healthy.run()
    with pushgateway() as address:
        for runner in (fell, healthy):
            output_of(*EXPORTER, "--once", "--push", f"http://{address}", *runner.flags)
        metrics = scrape(address)
    when = fell.scrape()("last_switch_timestamp_seconds")
    assert metrics("last_switch_timestamp_seconds", pipeline="blog", source="auto", floor="below") == when > 0
    assert metrics("runs_total") == metrics("runs_total", verdict="approved") == 1


def test_a_switch_stays_open_on_the_pushgateway_until_its_own_runner_pushes_the_runs_end(tmp_path):
    fell, healthy = History(tmp_path / "a"), History(tmp_path / "b")
    held = fell.start("r")
    fell.add("switch", source="auto", floor="below")
    healthy.run()
    with pushgateway() as address:

        def open_after_push(runner):
            Gateway(f"http://{address}").publish(Journals([runner.state], runner.cache).read())
            return len(scrape(address).matching("open_switch_timestamp_seconds", source="auto", floor="below"))

        assert (open_after_push(fell), open_after_push(healthy)) == (1, 1)
        group = 'push_time_seconds{floor="below",instance="",job="model-floor",pipeline="blog",source="auto"}'
        assert group in get(f"http://{address}/metrics")  # which the rule reads
        fell.add("seal", verdict="approved")
        os.close(held)
        assert open_after_push(fell) == 0


def test_a_later_push_replaces_the_run_behind_an_event_and_adds_no_group(tmp_path):
    with pushgateway() as address:
        for runner in (History(tmp_path / "a"), History(tmp_path / "b")):
            last = runner.run("failed")
            Gateway(f"http://{address}").publish(Journals([runner.state], runner.cache).read())
        assert [sample.labels["run_id"] for sample in scrape(address).matching("cause_timestamp_seconds")] == [last]


@pytest.mark.parametrize(("statuses", "attempts"), [((503, 429, 200), 3), ((503,), 5), ((400,), 1)])
def test_a_push_is_retried_a_few_times_if_it_may_yet_pass(history, monkeypatch, statuses, attempts):
    monkeypatch.setattr(Gateway._push.retry, "sleep", lambda _: None)
    snapshot = Journals([history.state], history.cache).read()
    with gateway_answering(*statuses) as (address, requests):
        if statuses[-1] == 200:
            Gateway(f"http://{address}").publish(snapshot)
        else:
            with pytest.raises(OSError, match=f"can't push to .*{statuses[-1]}"):
                Gateway(f"http://{address}").publish(snapshot)
    assert len(requests) == attempts


def test_a_refused_push_exits_1_and_keeps_the_password_out_of_the_log(history):
    with gateway_answering(401) as (address, requests):
        result = call(*EXPORTER, "--once", "--push", f"http://ci:s%40cret@{address}", *history.flags)
    assert requests[0]["authorization"] == "Basic " + base64.b64encode(b"ci:s@cret").decode()
    assert (result.returncode, result.stdout) == (1, "")
    assert "401" in result.stderr and "cret" not in result.stderr


@pytest.mark.parametrize(("user", "header"), [("token@", "Basic dG9rZW46"), ("", None)])
def test_a_user_with_no_password_is_sent(history, user, header):
    with gateway_answering(200) as (address, requests):
        Gateway(f"http://{user}{address}").publish(Journals([history.state], history.cache).read())
    assert [request["authorization"] for request in requests] == [header]


def test_a_password_with_a_bare_slash_is_neither_sent_as_a_path_nor_logged(history):
    with gateway_answering(401) as (address, requests):
        result = call(*EXPORTER, "--once", "--push", f"http://{address}/secret@{address}", *history.flags)
    assert (result.returncode, requests) == (2, [])
    assert "secret" not in result.stderr


def test_a_pushgateway_takes_a_pipeline_named_in_any_script(tmp_path):
    history = History(tmp_path, "ブログ")
    history.run()
    with pushgateway() as address:
        Gateway(f"http://{address}").publish(Journals([history.state], history.cache).read())
        assert scrape(address)("runs_total", pipeline="ブログ") == 1


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--listen", "9793"], "HOST:PORT"),
        (["--listen", "127.0.0.1:99999"], "HOST:PORT"),
        (["--listen", "127.0.0.1:0", "--once"], "--once goes with"),
        (["--textfile", "a.prom", "--push", "http://127.0.0.1"], "choose one"),
        (["--textfile", "a.txt"], "end in .prom"),
        (["--textfile", "missing/a.prom"], "folder is missing"),
        (["--push", ""], "Pushgateway's address"),
        (["--push", "http://127.0.0.1:port"], "Pushgateway's address"),
        (["--push", "http://127.0..1"], "Pushgateway's address"),
        (["--once", "--state-dir", __file__], "is a file"),
    ],
)
def test_bad_usage_exits_2_with_the_remedy(history, tmp_path, flags, remedy):
    result = call(*EXPORTER, *flags, *history.flags, cwd=tmp_path)
    assert result.returncode == 2
    assert remedy in result.stderr


def test_a_port_in_use_exits_2(history):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = call(*EXPORTER, "--listen", f"127.0.0.1:{taken.getsockname()[1]}", *history.flags)
    assert result.returncode == 2
    assert "Name another with --listen" in result.stderr
