import subprocess

import pytest

from guard.relay.addresses import Origin
from guard.relay.route import NoRouteError, plan_route
from tests.support.relaying import Recorder
from tests.support.wire import relay_for

BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}
VERTEX = {"CLAUDE_CODE_USE_VERTEX": "true"}
GATEWAY = {"ANTHROPIC_BASE_URL": "https://gateway.example/team"}
PROXY = "http://staff:SECRET@proxy.example:3128"


@pytest.mark.parametrize(
    ("variables", "hosts", "base_url_name"),
    [
        ({}, ["api.anthropic.com"], None),
        ({"CLAUDE_CODE_USE_BEDROCK": "0", "ANTHROPIC_BASE_URL": ""}, ["api.anthropic.com"], None),
        ({"ANTHROPIC_BASE_URL": "https://API.anthropic.com/"}, ["api.anthropic.com"], None),
        (GATEWAY, ["gateway.example"], "ANTHROPIC_BASE_URL"),
        (GATEWAY | BEDROCK, ["bedrock-runtime.eu-west-1.amazonaws.com"], None),
        (BEDROCK | {"ANTHROPIC_BEDROCK_BASE_URL": "https://vpce.example"}, ["vpce.example"], None),
        (
            BEDROCK | {"ANTHROPIC_BEDROCK_BASE_URL": "https://vpce.example", "AWS_BEARER_TOKEN_BEDROCK": "t"},
            ["vpce.example"],
            "ANTHROPIC_BEDROCK_BASE_URL",
        ),
        (
            BEDROCK | {"ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION": "us-west-2"},
            ["bedrock-runtime.eu-west-1.amazonaws.com", "bedrock-runtime.us-west-2.amazonaws.com"],
            None,
        ),
        (
            BEDROCK | {"CLAUDE_CODE_USE_MANTLE": "1"},
            ["bedrock-runtime.eu-west-1.amazonaws.com", "bedrock-mantle.eu-west-1.api.aws"],
            None,
        ),
        (VERTEX, ["us-east5-aiplatform.googleapis.com"], None),
        (
            VERTEX | {"CLOUD_ML_REGION": "global", "VERTEX_REGION_CLAUDE_5_OPUS": "eu"},
            ["aiplatform.googleapis.com", "aiplatform.eu.rep.googleapis.com"],
            None,
        ),
    ],
)
def test_the_api_is_placed_as_the_client_places_it(variables, hosts, base_url_name):
    route = plan_route(variables, {}, [])
    assert ([origin.host for origin in route.origins], route.base_url_name) == (hosts, base_url_name)


@pytest.mark.parametrize(
    ("variables", "managed", "named"),
    [
        ({"CLAUDE_CODE_CLIENT_CERT": "/SECRET.pem"}, {}, "CLAUDE_CODE_CLIENT_CERT"),
        ({"ANTHROPIC_UNIX_SOCKET": "/SECRET"}, {}, "ANTHROPIC_UNIX_SOCKET"),
        ({"CLAUDE_CODE_USE_ANTHROPIC_AWS": "1"}, {}, "CLAUDE_CODE_USE_ANTHROPIC_AWS"),
        ({"NODE_TLS_REJECT_UNAUTHORIZED": "0"}, {}, "NODE_TLS_REJECT_UNAUTHORIZED"),
        ({"HTTPS_PROXY": "socks5://u:SECRET@proxy.example"}, {}, "HTTPS_PROXY"),
        ({"https_proxy": "https://u:SECRET@proxy.example"}, {}, "https_proxy"),
        ({"HTTP_PROXY": "http://proxy.example:SECRET"}, {}, "HTTP_PROXY"),
        ({"ANTHROPIC_BASE_URL": "https://u:SECRET@gateway.example"}, {}, "ANTHROPIC_BASE_URL"),
        ({"ANTHROPIC_BASE_URL": "SECRET"}, {}, "ANTHROPIC_BASE_URL"),
        ({"CLAUDE_CODE_USE_FOUNDRY": "1"}, {}, "ANTHROPIC_FOUNDRY_BASE_URL"),
        ({}, {"HTTPS_PROXY": PROXY}, "HTTPS_PROXY"),
        ({}, {"NODE_EXTRA_CA_CERTS": "/SECRET.pem"}, "NODE_EXTRA_CA_CERTS"),
        ({}, {"NO_PROXY": ".anthropic.com"}, "NO_PROXY"),
        ({}, GATEWAY, "ANTHROPIC_BASE_URL"),
        (GATEWAY, {"CLAUDE_CODE_GATEWAY_HINT_HEADERS": "0"}, "HINT_HEADERS"),
    ],
)
def test_a_set_up_that_cannot_be_carried_is_named_without_its_value(variables, managed, named):
    with pytest.raises(NoRouteError, match=named) as raised:
        plan_route(variables, managed, [])
    assert "SECRET" not in str(raised.value)


def test_a_gateway_sign_in_has_no_route():
    with pytest.raises(NoRouteError, match="sign-in"):
        plan_route({}, {}, [{}, {"forceLoginMethod": "gateway"}])


def test_managed_variables_that_the_relay_leaves_alone_still_apply():
    route = plan_route(GATEWAY, {"HTTPS_PROXY": PROXY}, [])
    assert route.proxy.origin == Origin("http", "proxy.example", 3128)
    assert "SECRET" not in repr(route)


@pytest.mark.parametrize(
    ("entry", "url", "is_exempt"),
    [
        ("example.com", "https://api.example.com", True),
        ("*.EXAMPLE.com", "https://api.example.com", True),
        ("ample.com", "https://example.com", False),
        ("example.com:443", "https://example.com", True),
        ("example.com:80", "https://example.com", False),
        ("10.0.0.0/8", "http://10.1.2.3", True),
        ("::1", "http://[::1]:8080", True),
        ("*", "http://10.1.2.3", True),
    ],
)
def test_no_proxy_entries(entry, url, is_exempt):
    assert Origin.of(url).is_exempted_by(entry) == is_exempt


def test_with_no_proxy_of_the_users_other_programs_pass_the_relay_by(tmp_path):
    with relay_for({}, Recorder(), tmp_path) as relay:
        assert [name for name, value in relay.variables.items() if value.startswith("http:")] == ["HTTP_PROXY"]


def test_hosts_that_lose_their_exemption_come_to_the_relay_under_every_name(tmp_path):
    variables = {"HTTPS_PROXY": PROXY, "HTTP_PROXY": PROXY, "NO_PROXY": "localhost,.anthropic.com"}
    with relay_for(variables, Recorder(), tmp_path) as relay:
        ours = relay.variables
    assert ours["NO_PROXY"] == "localhost"
    assert ours["https_proxy"] == ours["HTTPS_PROXY"] == ours["HTTP_PROXY"] != PROXY


def test_the_env_file_restores_only_what_is_still_the_relays(tmp_path):
    own = {"HTTPS_PROXY": PROXY, "API_TIMEOUT_MS": "it's $5"}
    with relay_for(own, Recorder(), tmp_path, extra={"API_TIMEOUT_MS": "9"}) as relay:
        changed = own | relay.variables | {"https_proxy": "the sandbox's"}
        script = ["/bin/sh", "-euc", '. "$CLAUDE_ENV_FILE"; /usr/bin/env -u PWD']
        lines = subprocess.run(script, env=changed, capture_output=True, text=True, check=True).stdout.splitlines()
    assert dict(line.split("=", 1) for line in lines) == own | {"https_proxy": "the sandbox's"}
