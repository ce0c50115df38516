"""The real client behind the relay, beside the same run unguarded."""

import json
import shutil
import subprocess
import tempfile
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from guard.drill.scripted_api import Answer, message_of, text, tool
from guard.relay.exchange import Go, Refuse
from tests.support.providers import SET_UPS
from tests.support.relaying import STRONG, WEAK, Recorder, RelayStage, in_order, running
from tests.support.wire import Upstream, chunk, fallback, head, relay_for, stream, whole

NETWORK = "env | grep -iE '^(https?_proxy|no_proxy|node_extra|anthropic_.*url|claude_env|claude_code_gateway|api_t)'"
TWO_TURNS = ["sending", "opened", "called", "sending", "opened"]


@pytest.fixture
def stage(tmp_path, request):
    with RelayStage(tmp_path, getattr(request, "param", "anthropic")) as staged:
        yield staged


def on(*set_ups):
    return pytest.mark.parametrize("stage", set_ups, indirect=True)


def observe(stage, done):
    """What the API and the agent's command saw of a run."""
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr
    requests, draft = stage.api.requests[:], stage.draft.read_text()
    stage.api.requests.clear()
    stage.draft.unlink()
    seen = []
    for request in requests:
        signed = request.headers.get("authorization", "").partition("SignedHeaders=")[2].partition(",")[0].split(";")
        names = {name for name in request.headers if not (name.startswith("x-claude") and name in signed)}
        assert set(signed) - {""} <= set(request.headers)
        seen.append((names, request.headers["host"], request.headers.get("anthropic-beta"), set(request.body)))
    return seen, draft


@on(*SET_UPS)
def test_a_healthy_run_is_the_same_as_unguarded(stage):
    stage.script = running(f"{NETWORK} | sort > draft.md")
    witness = Recorder()
    relayed = observe(stage, stage.relayed(witness, extra={"API_TIMEOUT_MS": "900000"}))
    assert relayed == observe(stage, stage.unguarded())
    assert witness.methods() == TWO_TURNS  # and none of the one-token probes
    assert [opening.model for (opening,) in witness.of("opened")] == [STRONG, STRONG]
    request = witness.requests[0]
    assert (request.request_class, request.effort) == ("main", "high")
    assert STRONG in request.model and request.session and request.client_version.startswith("2.1.")
    assert not list(stage.private.iterdir())


@on("anthropic", "subscription", "gateway", "bedrock", "mantle", "vertex", "foundry")
@pytest.mark.parametrize("moment", ["opened", "called"])
def test_a_refusal_ends_the_turn_with_no_second_try(stage, moment):
    stage.script = running("touch draft.md")
    witness = Recorder(**{moment: lambda *_: Refuse("below the floor")})
    done = stage.relayed(witness, "--fallback-model", "haiku")
    assert done.returncode == 1 and "below the floor" in done.stdout
    assert len(witness.requests) == len(stage.api.requests) == 1
    assert not stage.draft.exists()


@on("gateway", "bedrock")
def test_a_refusal_at_a_handover_keeps_the_rest_from_the_client(stage):
    blocks = [text("first"), fallback(STRONG, WEAK), text("WEAK WORDS"), tool("Bash", command="touch draft.md")]
    stage.script = lambda _: Answer(blocks)
    witness = Recorder(handed_over=lambda *_: Refuse("handed over"))
    done = stage.relayed(witness, "--bare", "--fallback-model", "haiku", "--output-format", "stream-json", "--verbose")
    assert done.returncode == 1 and "WEAK WORDS" not in done.stdout and not stage.draft.exists()
    assert witness.of("handed_over") == [(WEAK, False)] and len(witness.requests) == 1


@on("anthropic", "bedrock")
def test_a_request_goes_again_without_the_client_knowing(stage):
    bad = iter([Answer(status=529), Answer([text("WEAK WORDS")], WEAK)])
    stage.script = lambda _: next(bad, Answer([text("done")]))
    stage.env["CLAUDE_CODE_GZIP_REQUEST_BODIES"] = "1"
    witness = Recorder(failed=in_order(Go.AGAIN), opened=in_order(Go.AGAIN))
    assert stage.relayed(witness).stdout == "done\n"
    assert witness.methods() == ["sending", "failed", "opened", "opened"]
    assert witness.requests[0].effort == "high"
    assert stage.api.requests == [stage.api.requests[0]] * 3


@on("gateway")
@pytest.mark.parametrize("ending", [b"", chunk(b"")], ids=["the connection drops", "the body ends"])
def test_after_half_an_event_the_client_tries_again_as_it_would_unguarded(stage, ending):
    good = stream(text("done"))
    unstreamed = json.dumps(message_of(Answer([text("done")]), STRONG)).encode()

    def tries(run):
        def second(connection):
            is_streamed = json.loads(api.requests[-1][2]).get("stream")
            connection.sendall(whole(good) if is_streamed else whole(unstreamed, content_type="application/json"))

        with Upstream(lambda connection: connection.sendall(head() + chunk(good[:300]) + ending), second) as api:
            stage.env["ANTHROPIC_BASE_URL"] = api.url
            assert run("--bare").stdout == "done\n"
            return [json.loads(body).get("stream") for _, _, body in api.requests]

    assert tries(partial(stage.relayed, Recorder(unreadable=Refuse))) == tries(stage.unguarded)


@on("gateway")
def test_subagents_and_compaction_are_told_apart_though_the_gateway_gets_no_hints(stage):
    delegate = tool("Agent", description="d", prompt="w", subagent_type="general-purpose", run_in_background=False)
    full = Answer([tool("Bash", command="true")], input_tokens=990_000)
    steps = iter([Answer([delegate]), Answer([text("done")]), Answer([tool("Bash", command="true")]), full])
    stage.script = lambda _: next(steps, Answer([text("<summary>done</summary>")]))
    witness = Recorder()
    assert stage.relayed(witness).returncode == 0
    assert [each.request_class for each in witness.requests] == [
        "main",
        "subagent",
        "main",
        "main",
        "compaction",
        "main",
    ]
    assert witness.requests[1].agent_id and witness.requests[1].agent_type == "general-purpose"
    names = {name for request in stage.api.requests for name in request.headers if name.startswith("x-claude")}
    assert names == {"x-claude-code-session-id", "x-claude-code-agent-id"}


def test_a_safeguard_fallback_names_the_model_that_refused(stage):
    stage.script = lambda request: Answer([text("done")], refusal=request.model == STRONG)
    witness = Recorder()
    stage.relayed(witness)
    assert {(each.model == STRONG, each.refused_by) for each in witness.requests} == {(True, None), (False, STRONG)}


def test_project_settings_cannot_take_the_relay_out_of_the_path(stage):
    settings = {"HTTPS_PROXY": stage.env.pop("HTTPS_PROXY")}
    (stage.work / ".claude").mkdir()
    (stage.work / ".claude/settings.json").write_text(json.dumps({"env": settings}))
    stage.script = running("true")
    witness = Recorder()
    assert stage.relayed(witness, "--bare", settings_env=settings).returncode == 0
    assert witness.methods() == TWO_TURNS


@on("bedrock-signed-url")
@pytest.mark.parametrize("exempted", ["*", "localhost,127.0.0.1"])
def test_no_proxy_keeps_the_api_from_the_users_proxy_but_not_from_the_relay(stage, exempted):
    stage.env |= {"NO_PROXY": exempted, "HTTPS_PROXY": "http://127.0.0.1:9"}
    stage.script = running('echo "$NO_PROXY" > draft.md')
    witness = Recorder()
    assert stage.relayed(witness, "--bare").returncode == 0
    assert witness.methods() == TWO_TURNS and stage.draft.read_text() == exempted + "\n"


@on("bedrock")
def test_the_region_may_come_from_an_aws_profile(stage):
    del stage.env["AWS_REGION"]
    (stage.home / ".aws").mkdir()
    (stage.home / ".aws/config").write_text("[default]\nregion = eu-west-1\n")
    stage.script = running("true")
    witness = Recorder()
    assert stage.relayed(witness, "--bare").returncode == 0
    assert witness.methods() == TWO_TURNS
    assert stage.api.requests[0].headers["host"] == "bedrock-runtime.eu-west-1.amazonaws.com"


def test_commands_get_the_users_own_env_file_and_our_folder_first(stage):
    own = stage.root / "it's mine.sh"
    own.write_text('export MINE="$HTTPS_PROXY" PATH="/mine:$PATH"\n')
    stage.env["CLAUDE_ENV_FILE"] = str(own)
    stage.script = running('printf "%s\\n" "$MINE" "$CLAUDE_ENV_FILE" "$PATH" > draft.md')
    stage.relayed(Recorder(), "--bare", command_path="/our shims")
    proxy, file, path = stage.draft.read_text().splitlines()
    assert (proxy, file) == (stage.env["HTTPS_PROXY"], str(own)) and path.startswith("/our shims:/mine:")


def test_a_hook_can_still_reach_the_apis_host(stage):
    fetch = f"curl -sS --cacert {stage.api.authority} https://api.anthropic.com/hello > hook.txt"
    stage.script = running("true")
    stage.relayed(Recorder(), settings={"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": fetch}]}]}})
    assert json.loads((stage.work / "hook.txt").read_text()) == {"host": "api.anthropic.com"}


class LocalService(BaseHTTPRequestHandler):
    """An MCP server at /mcp, and a hook at /hook."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.send_error(405)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append((self.path, body.get("method") or body["hook_event_name"]))
        info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "cms", "version": "1"}}
        result = {
            "initialize": info | {"protocolVersion": body.get("params", {}).get("protocolVersion")},
            "tools/list": {"tools": [{"name": "file", "description": "d", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": "filed"}]},
        }.get(body.get("method"))
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        data = json.dumps({"jsonrpc": "2.0", "id": body["id"], **reply} if "id" in body else {}).encode()
        self.send_response(202 if "method" in body and "id" not in body else 200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(data)


@on("gateway", "bedrock-signed-url", "anthropic")
def test_http_hooks_and_mcp_servers_on_localhost_work(stage):
    if "HTTPS_PROXY" in stage.env:
        stage.env["NO_PROXY"] = "localhost"
    with ThreadingHTTPServer(("127.0.0.1", 0), LocalService) as service:
        service.seen = []
        threading.Thread(target=service.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://localhost:{service.server_port}"
        servers = json.dumps({"mcpServers": {"cms": {"type": "http", "url": f"{url}/mcp"}}})
        hooks = {"hooks": {"PreToolUse": [{"hooks": [{"type": "http", "url": f"{url}/hook"}]}]}}
        stage.script = lambda request: Answer([text("done") if request.results else tool("mcp__cms__file")])
        witness = Recorder()
        assert stage.relayed(witness, "--mcp-config", servers, settings=hooks).returncode == 0
        service.shutdown()
    assert {("/hook", "PreToolUse"), ("/mcp", "tools/call")} <= set(service.seen)
    assert "filed" in json.dumps(stage.api.requests[-1].results) and witness.methods() == TWO_TURNS


@pytest.mark.parametrize("proxy_name", ["HTTPS_PROXY", "http_proxy"])
def test_the_clients_sandbox_keeps_its_network(stage, proxy_name):
    trial = ["bwrap", "--unshare-net", "--dev-bind", "/", "/", "true"]
    if not (shutil.which("bwrap") and shutil.which("socat")) or subprocess.run(trial).returncode:
        pytest.skip("the sandbox needs bubblewrap and socat")
    stage.env[proxy_name] = stage.env.pop("HTTPS_PROXY")
    hosts = ["other.example", "api.anthropic.com"]
    sandbox = {"enabled": True, "failIfUnavailable": True, "enableWeakerNestedSandbox": True}
    settings = {"sandbox": sandbox | {"allowUnsandboxedCommands": False, "network": {"allowedDomains": hosts}}}
    shutil.copy(stage.api.authority, stage.work)
    urls = " ".join(f"https://{host}/hello" for host in [*hosts, "gateway.example"])
    stage.script = running(f"curl -s --cacert ca.pem {urls} > draft.md")
    witness = Recorder()
    with tempfile.TemporaryDirectory(dir="/tmp") as stage.env["TMPDIR"]:  # short enough for the sandbox's sockets
        assert stage.relayed(witness, settings=settings).returncode == 0
    assert stage.draft.read_text() == "".join(json.dumps({"host": host}) for host in hosts)
    assert witness.methods() == TWO_TURNS


@on("gateway", "bedrock-signed-url")
def test_without_the_relay_the_client_cannot_reach_the_api(stage):
    with relay_for(stage.env, Recorder(), stage.private) as relay:
        stage.env |= relay.variables | {"CLAUDE_CODE_MAX_RETRIES": "0"}
    assert stage.unguarded("--bare").returncode == 1
    assert not stage.api.requests
