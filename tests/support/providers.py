"""A scripted API that speaks as each provider does, and is also a company proxy in front of itself.

It forwards nothing: whatever host a request names, the answer comes from here.
"""

import base64
import json
import re
import ssl
import struct
import subprocess
import zlib
from urllib.parse import unquote, urlsplit

from guard.drill.scripted_api import Handler, Request, ScriptedApi

HOSTS = (
    "api.anthropic.com",
    "gateway.example",
    "other.example",
    "*.us-east-1.amazonaws.com",
    "*.eu-west-1.amazonaws.com",
    "bedrock-mantle.us-east-1.api.aws",
    "*.googleapis.com",
    "team.services.ai.azure.com",
)
AWS = {"AWS_REGION": "us-east-1", "AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
BEDROCK = AWS | {"CLAUDE_CODE_USE_BEDROCK": "1"}
MANTLE = AWS | {"CLAUDE_CODE_USE_MANTLE": "1"}
VERTEX = {"CLAUDE_CODE_USE_VERTEX": "1", "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1", "ANTHROPIC_VERTEX_PROJECT_ID": "p"}
FOUNDRY = {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_API_KEY": "dummy"}
KEY = {"ANTHROPIC_API_KEY": "dummy"}
# URL stands for the scripted API's own. A set-up without it goes through the company proxy.
SET_UPS = {
    "anthropic": KEY,
    "subscription": {"CLAUDE_CODE_OAUTH_TOKEN": "dummy"},
    "gateway": KEY | {"ANTHROPIC_BASE_URL": "URL"},
    "gateway-behind-proxy": KEY | {"ANTHROPIC_BASE_URL": "https://gateway.example/team"},
    "bedrock": BEDROCK,
    "bedrock-signed-url": BEDROCK | {"ANTHROPIC_BEDROCK_BASE_URL": "URL", "AWS_ENDPOINT_URL": "URL"},
    "bedrock-url": BEDROCK
    | {"ANTHROPIC_BEDROCK_BASE_URL": "URL", "AWS_ENDPOINT_URL": "URL", "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1"},
    "mantle": MANTLE,
    "vertex": VERTEX | {"CLOUD_ML_REGION": "europe-west1"},
    "vertex-url": VERTEX | {"CLOUD_ML_REGION": "global", "ANTHROPIC_VERTEX_BASE_URL": "URL/v1"},
    "foundry": FOUNDRY | {"ANTHROPIC_FOUNDRY_RESOURCE": "team"},
    "foundry-url": FOUNDRY | {"ANTHROPIC_FOUNDRY_BASE_URL": "URL/anthropic"},
}
NO_METADATA = {"AWS_EC2_METADATA_DISABLED": "true", "METADATA_SERVER_DETECTION": "none"}
PROXY_CREDENTIALS = "Basic " + base64.b64encode(b"staff:p@ss").decode()


def company_certificate(folder):
    """Makes `ca.pem` and `host.pem` in the folder, once, and returns the server's context."""
    if not (folder / "host.pem").exists():
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        authority = "-subj /CN=company -keyout ca.key -out ca.pem -addext keyUsage=critical,keyCertSign"
        leaf = "-subj /CN=host -keyout host.key -out host.pem -CA ca.pem -CAkey ca.key"
        leaf += " -addext basicConstraints=CA:FALSE -addext subjectAltName=" + ",".join(f"DNS:{h}" for h in HOSTS)
        for arguments in (authority, leaf):
            subprocess.run(f"{new} {arguments}".split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "host.pem", folder / "host.key")
    return context


def aws_frame(headers, payload):
    head = b"".join(
        bytes([len(k)]) + k.encode() + struct.pack(">BH", 7, len(v)) + v.encode() for k, v in headers.items()
    )
    lengths = struct.pack(">II", 16 + len(head) + len(payload), len(head))
    frame = lengths + struct.pack(">I", zlib.crc32(lengths)) + head + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def aws_chunk(event):
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode(), "p": "abcd"}).encode()
    return aws_frame({":event-type": "chunk", ":content-type": "application/json", ":message-type": "event"}, payload)


def first_party_name(model):
    """Bedrock and Vertex answer with Anthropic's own name, not with the ID in the path."""
    return re.sub(r"-v\d(:\d)?$", "", model.rpartition("/")[2].rpartition("anthropic.")[2]).replace("@", "-")


class Providers(ScriptedApi):
    def __init__(self, script, folder):
        """`folder` holds the company's certificates."""
        self.tls = company_certificate(folder)
        self.authority = str(folder / "ca.pem")
        self.tunnels = []  # the address of each CONNECT
        self.paths = []  # of every request
        self.helper_requests = []  # those with no tools, such as for a title
        super().__init__(script, _Handler)

    def answer(self, request):
        if not request.body.get("tools"):
            self.helper_requests.append(request)
        return super().answer(request)

    def proxy_variables(self):
        return {"HTTPS_PROXY": self.url.replace("//", "//staff:p%40ss@"), "NODE_EXTRA_CA_CERTS": self.authority}

    def variables(self, set_up):
        chosen = SET_UPS[set_up]
        is_direct = any("URL" in value for value in chosen.values())
        placed = {name: value.replace("URL", self.url) for name, value in chosen.items()}
        return NO_METADATA | placed | ({} if is_direct else self.proxy_variables())

    def handle_error(self, *_):
        """A halted client hangs up mid-response."""


def stage_on(stage, set_up):
    """Moves a `Stage` or a `Job` from its gateway to one of SET_UPS."""
    stage.api.close()
    stage.api = Providers(lambda request: stage.script(request), stage.root)
    for name in ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"):
        del stage.env[name]
    stage.env |= stage.api.variables(set_up)


class _Handler(Handler):
    def do_CONNECT(self):
        if self.headers["proxy-authorization"] != PROXY_CREDENTIALS:
            return self.send_json(407, {}, {"proxy-authenticate": 'Basic realm="company"'})
        self.server.tunnels.append(self.path)
        self.send_head(200, {})
        with self.server.tls.wrap_socket(self.connection, server_side=True) as inner:
            return _Handler(inner, self.client_address, self.server)

    def do_GET(self):
        self.server.paths.append(self.bare_path)
        if self.bare_path == "/hello":
            return self.send_json(200, {"host": self.headers["host"]})
        if self.bare_path == "/inference-profiles":
            return self.send_json(200, {"inferenceProfileSummaries": []})
        return self.send_json(404, {})

    @property
    def bare_path(self):
        return unquote(urlsplit(self.path).path)

    def read_request(self, body, headers):
        path = self.bare_path
        self.server.paths.append(path)
        if found := re.fullmatch(r"/model/(.+)/invoke(-with-response-stream)?", path):
            body |= {"model": first_party_name(found[1]), "stream": bool(found[2])}
        elif (found := re.search(r"/models/(.+):(streamR|r)awPredict$", path)) and found[1] != "count-tokens":
            body |= {"model": first_party_name(found[1])}
        elif path.endswith("/v1/messages"):
            body |= {"model": first_party_name(body["model"])}
        else:
            return None
        return Request(body, headers)

    def send_stream(self, stream, headers):
        if not self.bare_path.startswith("/model/"):
            return super().send_stream(stream, headers)
        self.send_head(200, {"content-type": "application/vnd.amazon.eventstream", **headers})
        for event in stream:
            self.wfile.write(aws_chunk(event))
        return None
