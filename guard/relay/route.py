"""Where the client would send its requests, and how the relay gets in their path."""

import configparser
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from guard.base.errors import GuardError
from guard.client.variables import is_on
from guard.relay.addresses import Origin, Proxy

HINTS = "CLAUDE_CODE_GATEWAY_HINT_HEADERS"
PROXY_NAMES = ("https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY")  # the client takes the first that is set
NO_PROXY_NAMES = ("no_proxy", "NO_PROXY")

_ANTHROPIC = Origin("https", "api.anthropic.com", 443)
_BASE_URL_NAMES = {
    "BEDROCK": "ANTHROPIC_BEDROCK_BASE_URL",
    "FOUNDRY": "ANTHROPIC_FOUNDRY_BASE_URL",
    "MANTLE": "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
    "VERTEX": "ANTHROPIC_VERTEX_BASE_URL",
    "ANTHROPIC": "ANTHROPIC_BASE_URL",
}
_UNSUPPORTED_VALUES = (
    "CLAUDE_CODE_CLIENT_CERT",
    "CLAUDE_CODE_CLIENT_KEY",
    "ANTHROPIC_UNIX_SOCKET",
    "CLAUDE_CODE_CUSTOM_OAUTH_URL",
)
_UNSUPPORTED_SWITCHES = (
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "CLAUDE_CODE_USE_GATEWAY",
    "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST",
    "CLAUDE_CODE_ENABLE_PROXY_AUTH_HELPER",
)


class NoRouteError(GuardError):
    """The relay can't carry this set-up faithfully. The message holds no secret or path."""


@dataclass(frozen=True)
class Route:
    origins: tuple[Origin, ...]  # of the API; several if models are in different regions
    base_url_name: str | None  # the variable that leads the client to the relay; with None, the relay is its proxy
    proxy: Proxy | None  # the user's own
    adds_hints: bool  # whether only the relay wants the headers that tell a request's class
    variables: Mapping[str, str] = field(repr=False)  # as the client would have them unguarded
    marks: tuple[tuple[bytes, bytes], ...] = ()  # headers to add to each of the API's successful responses

    def exemptions(self, *names: str) -> list[str]:
        return " ".join(self.variables.get(name, "") for name in names).replace(",", " ").split()

    def proxy_for(self, origin: Origin) -> Proxy | None:
        return None if any(map(origin.is_exempted_by, self.exemptions(*NO_PROXY_NAMES))) else self.proxy


def plan_route(
    variables: Mapping[str, str], managed: Mapping[str, str], settings: Sequence[Mapping[str, Any]]
) -> Route:
    variables = {**variables, **managed}
    _refuse_unsupported(variables, settings)
    providers = _providers(variables)
    origins = tuple(dict.fromkeys(origin for provider in providers for origin in _origins(provider, variables)))
    name = _BASE_URL_NAMES[providers[0]]
    # Where a URL is set already, changing it changes nothing else. In place of Anthropic's own, it would.
    by_base_url = (
        len(providers) == 1
        and bool(variables.get(name))
        and origins != (_ANTHROPIC,)
        and not _signs_its_host(providers[0], variables)
    )
    sends_hints = is_on(variables[HINTS]) if variables.get(HINTS) else origins == (_ANTHROPIC,)
    route = Route(origins, name if by_base_url else None, _proxy(variables), not sends_hints, variables)
    _refuse_outranked(route, managed)
    return route


def _refuse_unsupported(variables: Mapping[str, str], settings: Sequence[Mapping[str, Any]]) -> None:
    found = [name for name in _UNSUPPORTED_VALUES if variables.get(name)]
    found += [name for name in _UNSUPPORTED_SWITCHES if is_on(variables.get(name))]
    if variables.get("NODE_TLS_REJECT_UNAUTHORIZED") == "0":
        found.append("NODE_TLS_REJECT_UNAUTHORIZED=0")
    if any(layer.get("forceLoginGatewayUrl") or layer.get("forceLoginMethod") == "gateway" for layer in settings):
        found.append("a gateway sign-in")
    if found:
        raise NoRouteError(f"the relay does not support {found[0]}")


def _refuse_outranked(route: Route, managed: Mapping[str, str]) -> None:
    needed = ["CLAUDE_ENV_FILE", HINTS] if route.adds_hints else ["CLAUDE_ENV_FILE"]
    if route.base_url_name:
        needed += [route.base_url_name, *(NO_PROXY_NAMES if route.proxy else ())]
    else:
        needed += [*PROXY_NAMES, "NODE_EXTRA_CA_CERTS"]
        for name in NO_PROXY_NAMES:
            if any(origin.is_exempted_by(entry) for origin in route.origins for entry in route.exemptions(name)):
                needed.append(name)
    for name in needed:
        if name in managed:
            raise NoRouteError(f"managed settings set {name}, which the relay needs")


def _providers(variables: Mapping[str, str]) -> list[str]:
    chosen = [name for name in _BASE_URL_NAMES if is_on(variables.get(f"CLAUDE_CODE_USE_{name}"))]
    # The first wins, but Bedrock sends some models to Mantle if both are on.
    return ["BEDROCK", "MANTLE"] if {"BEDROCK", "MANTLE"} <= set(chosen) else chosen[:1] or ["ANTHROPIC"]


def _signs_its_host(provider: str, variables: Mapping[str, str]) -> bool:
    skips_auth = is_on(variables.get(f"CLAUDE_CODE_SKIP_{provider}_AUTH"))
    return provider in ("BEDROCK", "MANTLE") and not (skips_auth or variables.get("AWS_BEARER_TOKEN_BEDROCK"))


def _origins(provider: str, variables: Mapping[str, str]) -> list[Origin]:
    name = _BASE_URL_NAMES[provider]
    url = variables.get(name, "").strip()
    try:
        if "@" in urlsplit(url).netloc:
            raise NoRouteError(f"the relay does not support credentials in {name}")
        return [Origin.of(url)] if url else [Origin.of(f"https://{host}") for host in _hosts(provider, variables)]
    except ValueError:
        raise NoRouteError(f"the relay can't tell the API's address; check {name} and the region") from None


def _hosts(provider: str, variables: Mapping[str, str]) -> list[str]:
    match provider:
        case "BEDROCK":
            return [f"bedrock-runtime.{region}.amazonaws.com" for region in _aws_regions(variables)]
        case "MANTLE":
            return [f"bedrock-mantle.{region}.api.aws" for region in _aws_regions(variables)]
        case "VERTEX":
            by_model = [value for name, value in variables.items() if name.startswith("VERTEX_REGION_") and value]
            return [_vertex_host(each.strip()) for each in (variables.get("CLOUD_ML_REGION") or "us-east5", *by_model)]
        case "FOUNDRY":
            return [f"{variables.get('ANTHROPIC_FOUNDRY_RESOURCE', '').strip()}.services.ai.azure.com"]
    return [_ANTHROPIC.host]


def _vertex_host(region: str) -> str:
    if region in ("us", "eu"):
        return f"aiplatform.{region}.rep.googleapis.com"
    return "aiplatform.googleapis.com" if region == "global" else f"{region}-aiplatform.googleapis.com"


def _aws_regions(variables: Mapping[str, str]) -> list[str]:
    region = variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION")
    regions = [region] if region else [*_profile_regions(variables), "us-east-1"]
    return [each.strip() for each in (*regions, variables.get("ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION")) if each]


def _profile_regions(variables: Mapping[str, str]) -> list[str]:
    folder = os.path.join(variables.get("HOME") or os.path.expanduser("~"), ".aws")
    files = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
    try:
        files.read(variables.get("AWS_CONFIG_FILE") or f"{folder}/config")
        files.read(variables.get("AWS_SHARED_CREDENTIALS_FILE") or f"{folder}/credentials")
    except (configparser.Error, UnicodeError):
        raise NoRouteError("the relay can't read the AWS profile's region; set AWS_REGION") from None
    profile = variables.get("AWS_PROFILE") or "default"
    return [files.get(section, "region", fallback="") for section in (f"profile {profile}", profile)]


def _proxy(variables: Mapping[str, str]) -> Proxy | None:
    name = next(filter(variables.get, PROXY_NAMES), None)
    if name is None:
        return None
    try:
        if variables[name].lower().startswith("http://"):
            return Proxy.of(variables[name])
    except ValueError:
        pass
    raise NoRouteError(f"the relay supports only an http:// proxy in {name}")
