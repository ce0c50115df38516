"""Where a connection goes: to its origin, or by way of the user's proxy."""

import base64
import ipaddress
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote, urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Origin:
    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, url: str) -> Self:
        """Raises ValueError for anything but an HTTP or HTTPS URL."""
        parts = urlsplit(url)
        if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
            raise ValueError("not an HTTP URL")
        return cls(parts.scheme, parts.hostname.encode("idna").decode(), parts.port or _DEFAULT_PORTS[parts.scheme])

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def host_header(self) -> str:
        return self.address.removesuffix(f":{_DEFAULT_PORTS[self.scheme]}")

    def is_exempted_by(self, entry: str) -> bool:
        """Whether one entry of NO_PROXY names this origin."""
        name = entry.lower().removesuffix(f":{self.port}").strip("[]")
        try:
            return ipaddress.ip_address(self.host) in ipaddress.ip_network(name, strict=False)
        except ValueError:
            return name == "*" or f".{self.host}".endswith("." + name.lstrip("*."))


@dataclass(frozen=True)
class Proxy:
    origin: Origin
    authorization: bytes | None = field(default=None, repr=False)

    @classmethod
    def of(cls, url: str) -> Self:
        parts = urlsplit(url)
        if parts.username is None:
            return cls(Origin.of(url))
        return cls(Origin.of(url), basic_authorization(unquote(parts.username), unquote(parts.password or "")))

    @property
    def headers(self) -> list[tuple[bytes, bytes]]:
        return [(b"Proxy-Authorization", self.authorization)] if self.authorization else []


def basic_authorization(user: str, password: str) -> bytes:
    return b"Basic " + base64.b64encode(f"{user}:{password}".encode())
