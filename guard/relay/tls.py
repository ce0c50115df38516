"""Certificates: the relay's own for the API's host, and those that it trusts upstream."""

import datetime
import ipaddress
import os
import secrets
import ssl
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

NO_ENCRYPT_THEN_MAC = 1 << 19  # OpenSSL's option, which the ssl module does not name
_ENCRYPT_THEN_MAC = 22  # the TLS extension


def make_authority(hosts: Sequence[str], folder: str) -> tuple[bytes, ssl.SSLContext]:
    """An authority's certificate, and a server context for `hosts`. The authority's key signs once and is dropped."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    names = [x509.IPAddress(ipaddress.ip_address(host)) if _is_address(host) else x509.DNSName(host) for host in hosts]
    authority_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    issuer = x509.Name.from_rfc4514_string(f"CN=model-floor run {secrets.token_hex(8)}")
    start = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=1)

    def certificate(subject: x509.Name, owner: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> bytes:
        end = start + datetime.timedelta(days=365)
        builder = x509.CertificateBuilder(issuer, subject, owner.public_key(), x509.random_serial_number(), start, end)
        for extension in extensions:
            builder = builder.add_extension(extension, critical=True)
        return builder.sign(authority_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    domains = [name for name in names if isinstance(name, x509.DNSName)]  # the client rejects a limit on addresses
    limits = [x509.NameConstraints(domains, None)] if domains else []
    authority = certificate(issuer, authority_key, x509.BasicConstraints(ca=True, path_length=0), *limits)
    leaf = certificate(x509.Name.from_rfc4514_string("O=model-floor"), key, x509.SubjectAlternativeName(names))
    # The ssl module reads a key only from a file, so it is there for a moment, under a password that never is.
    password = secrets.token_hex(32).encode()
    locked = serialization.BestAvailableEncryption(password)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile(dir=folder, buffering=0) as file:
        file.write(leaf + key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, locked))
        context.load_cert_chain(file.name, password=password)
    context.set_alpn_protocols(["http/1.1"])
    return authority, context


def _is_address(host: str) -> bool:
    return ":" in host or host.replace(".", "").isdigit()


def extra_authorities(variables: Mapping[str, str]) -> bytes:
    try:
        return Path(variables.get("NODE_EXTRA_CA_CERTS") or os.devnull).read_bytes()
    except OSError:
        return b""  # the client carries on too


def upstream_context(variables: Mapping[str, str]) -> ssl.SSLContext:
    """Trusts what the client does: Mozilla's authorities, the system's and the user's."""
    import certifi

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.options |= NO_ENCRYPT_THEN_MAC  # so that the relay of a run around this one takes us for a client
    context.set_alpn_protocols(["http/1.1"])
    asked = {name.strip() for name in variables.get("CLAUDE_CODE_CERT_STORE", "").lower().split(",")}
    stores = asked & {"bundled", "system"} or {"bundled", "system"}
    if "bundled" in stores:
        context.load_verify_locations(certifi.where())
    if "system" in stores:
        context.load_default_certs()
    for path in (variables.get("NODE_EXTRA_CA_CERTS"), "system" in stores and variables.get("SSL_CERT_FILE")):
        if path:
            with suppress(OSError):
                context.load_verify_locations(path)
    return context


def is_another_program(hello: bytes) -> bool:
    """Whether a TLS hello can't be the client's. Such a program would reject our certificate, so it gets a tunnel.

    The client is built on BoringSSL, which has no encrypt-then-MAC. OpenSSL and GnuTLS (curl, git, Python) offer it.
    """
    position = 43  # the record's and the message's headers, the version and the random bytes
    for width in (1, 2, 1):  # the session, the ciphers and the compression methods
        position += width + int.from_bytes(hello[position : position + width])
    position += 2
    while position + 4 <= len(hello):
        if int.from_bytes(hello[position : position + 2]) == _ENCRYPT_THEN_MAC:
            return True
        position += 4 + int.from_bytes(hello[position + 2 : position + 4])
    return False
