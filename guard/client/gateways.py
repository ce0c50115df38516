"""Gateways that name the model asked for, whatever answered."""

import ssl
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException
from urllib.parse import urlsplit

_TIMEOUT = 5


def is_pass_through(variables: Mapping[str, str]) -> bool:
    """LiteLLM's route to Anthropic, which keeps the true name."""
    return urlsplit(variables.get("ANTHROPIC_BASE_URL", "")).path.rstrip("/").endswith("/anthropic")


def is_behind_litellm(variables: Mapping[str, str]) -> bool:
    """Asks the gateway's health page, which needs no key, by the client's own proxy and authorities."""
    base = variables.get("ANTHROPIC_BASE_URL", "").rstrip("/")
    if not base.startswith(("http://", "https://")) or is_pass_through(variables):
        return False
    try:
        if urlsplit(base).hostname == "api.anthropic.com":
            return False
        with _opener(base, variables).open(f"{base}/health/liveliness", timeout=_TIMEOUT) as answer:
            return b"I'm alive!" in answer.read(100)
    except (OSError, HTTPException, ValueError):
        return False


def _opener(base: str, variables: Mapping[str, str]) -> urllib.request.OpenerDirector:
    names = ("https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY")
    proxy = next(filter(None, map(variables.get, names)), None)
    exempt = {"no": variables.get("no_proxy") or variables.get("NO_PROXY", "")}
    is_direct = not proxy or urllib.request.proxy_bypass_environment(urlsplit(base).netloc, exempt)  # type: ignore[attr-defined]
    opener = urllib.request.OpenerDirector()  # with no handler for redirects
    opener.add_handler(urllib.request.ProxyHandler({} if is_direct or not proxy else {urlsplit(base).scheme: proxy}))
    opener.add_handler(urllib.request.HTTPHandler())
    if base.startswith("https://"):
        context = ssl.create_default_context()
        if authorities := variables.get("NODE_EXTRA_CA_CERTS"):
            context.load_verify_locations(authorities)
        if certificate := variables.get("CLAUDE_CODE_CLIENT_CERT"):
            passphrase = variables.get("CLAUDE_CODE_CLIENT_KEY_PASSPHRASE", "")
            context.load_cert_chain(certificate, variables.get("CLAUDE_CODE_CLIENT_KEY"), passphrase)
        opener.add_handler(urllib.request.HTTPSHandler(context=context))
    return opener
