"""The real client under `run`, behind a real LiteLLM in front of a scripted API."""

import json
import socket
import subprocess
from pathlib import Path

import pytest

from guard.drill.scripted_api import Answer, Handler, Request, ScriptedApi
from tests.support.job import POLICY, in_turn
from tests.support.records import FLOOR, WEAK
from tests.support.session import wait_until

LITELLM = Path(__file__).parents[2] / ".clients/litellm/bin/litellm"  # `scripts/test` installs it
OTHER_VENDOR = "gpt-4o-mini"
# The first falls back to Haiku, and the second to another vendor.
SECOND = "claude-opus-5-5"


class TwoVendors(Handler):
    def do_POST(self):
        if not self.path.endswith("/chat/completions"):
            return super().do_POST()
        self.rfile.read(int(self.headers["content-length"]))
        self.server.served.append(OTHER_VENDOR)
        self.send_head(200, {"content-type": "text/event-stream"})
        for delta, reason in (({"role": "assistant", "content": "WEAK WORDS"}, None), ({}, "stop")):
            choice = {"index": 0, "delta": delta, "finish_reason": reason}
            part = {"id": "c1", "object": "chat.completion.chunk", "model": OTHER_VENDOR, "choices": [choice]}
            self.wfile.write(f"data: {json.dumps(part)}\n\n".encode())
        return self.wfile.write(b"data: [DONE]\n\n")

    def read_request(self, body, headers):
        return Request(body, headers) if self.path.partition("?")[0].endswith("/v1/messages") else None


def configuration(upstream):
    def deployment(name, model):
        return {"model_name": name, "litellm_params": {"model": model, "api_base": upstream, "api_key": "dummy"}}

    models = [deployment(name, f"anthropic/{name}") for name in (FLOOR, SECOND, WEAK)]
    models += [deployment("spare", f"hosted_vllm/{OTHER_VENDOR}"), deployment("writer", f"anthropic/{FLOOR}")]
    routing = {"num_retries": 0, "disable_cooldowns": True, "fallbacks": [{FLOOR: [WEAK]}, {SECOND: ["spare"]}]}
    return {"model_list": models, "router_settings": routing, "litellm_settings": {"drop_params": True}}


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def litellm(tmp_path_factory):
    """Its URL, and the API behind it."""
    folder, upstream = tmp_path_factory.mktemp("litellm"), ScriptedApi(in_turn(), TwoVendors)
    (folder / "config.yaml").write_text(json.dumps(configuration(upstream.url)))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = {"HOME": str(folder), "PATH": "/usr/bin:/bin", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    env |= {"LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True", "LITELLM_MASTER_KEY": "sk-dummy-for-this-test"}
    env |= {"ANTHROPIC_API_BASE": upstream.url, "ANTHROPIC_API_KEY": "dummy"}  # for the pass-through
    words = [LITELLM, "--config", "config.yaml", "--host", "127.0.0.1", "--port", str(port)]
    log = folder / "log"
    with log.open("w") as file, subprocess.Popen(words, cwd=folder, env=env, stdout=file, stderr=file) as server:
        try:
            wait_until(lambda: server.poll() is not None or is_listening(port), seconds=300)
            assert server.poll() is None, log.read_text()
            yield f"http://127.0.0.1:{port}", upstream
        finally:
            server.kill()
            upstream.close()


@pytest.fixture
def job(job, litellm):
    job.api.close()
    url, upstream = litellm
    job.env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "sk-dummy-for-this-test"}
    upstream.script = lambda request: job.script(request)
    upstream.served.clear()
    job.served = upstream.served
    return job


def credited(job):
    return [(each["model"].rpartition("/")[2], each["count"]) for each in job.journal("seal")[-1]["responses"]]


@pytest.mark.parametrize("model", [FLOOR, "writer"])
def test_a_healthy_run_is_approved(job, model):
    done = job.run("write", "--model", model)
    assert (done.returncode, done.stdout, job.author(), job.verify()) == (0, "done\n", FLOOR, 0), done.stderr
    assert (credited(job), job.switches()) == ([(FLOOR, 2)], [])


@pytest.mark.parametrize(("asked", "serving"), [(FLOOR, WEAK), (SECOND, OTHER_VENDOR)])
def test_its_fallback_is_halted(job, asked, serving):
    job.script = job.failing(asked, 529)
    done = job.run("write", "--model", asked)
    assert (done.returncode, done.stdout, job.author(), job.served) == (3, "", None, [serving]), done.stderr
    assert job.switches() == [("silent", "below")]


def test_a_retry_outlasts_its_fallback(job):
    job.script = in_turn(Answer(status=529), then=job.write_draft)
    done = job.run("write", "--model", FLOOR, options=("--retries", "1", "--retry-wait", "0"))
    assert (done.returncode, job.author(), job.served) == (0, FLOOR, [WEAK, FLOOR, FLOOR]), done.stderr


@pytest.mark.parametrize("witness", ["relay", "transcript"])
def test_its_pass_through_keeps_the_true_name(job, witness):
    job.env["ANTHROPIC_BASE_URL"] += "/anthropic"
    job.script = in_turn(job.writing(), Answer([{"type": "text", "text": "done"}]), then=job.swapped)
    statuses = [job.run("write", "--model", FLOOR, options=("--witness", witness)).returncode for _ in range(2)]
    assert (statuses, job.author()) == ([0, 3], FLOOR)


def under_run(job):
    return job.run("write", "--model", FLOOR, options=("--witness", "transcript"))


def with_installed_hooks(job):
    assert job.guard("install", *POLICY).returncode == 0
    done = job.call(job.claude("write", "--model", FLOOR))
    wait_until(job.verdicts)
    return done


@pytest.mark.parametrize("start", [under_run, with_installed_hooks])
def test_a_transcript_proves_nothing_behind_it(job, start):
    done = start(job)
    assert (job.verdicts()[-1], job.served, job.author()) == ("unverified", [], None)
    assert "trust_gateway" in done.stdout + done.stderr


@pytest.mark.parametrize("start", [under_run, with_installed_hooks])
def test_a_trusted_gateway_is_taken_at_its_word_and_the_seal_says_so(job, start):
    job.put("model-floor.toml", "trust_gateway = true")
    start(job)
    assert (job.verify(), job.sidecar("seal")[-1]["exceptions"]["trust_gateway"]) == (0, True)
