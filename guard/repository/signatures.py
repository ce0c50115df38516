"""Signing a file with a Sigstore bundle that cosign verifies, and checking one."""

import hashlib
import os
from typing import Any

import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from guard.base.codec import loads
from guard.base.errors import UsageError
from guard.base.files import replace_file
from guard.records.types import FileSeal
from guard.repository.lines import SIGNATURE
from guard.repository.record import Statement, Subject

APPROVAL_TYPE = "urn:model-floor:approval:v1"

_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_MAKE_ONE = "Make one with: openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256"


class Approval(msgspec.Struct):
    """What the signer vouches for, besides the file's bytes."""

    verdict: str
    seals: list[FileSeal]  # that an artifact's verdict rests on. A run's record holds its own


class _Signature(msgspec.Struct):
    sig: bytes


class _Envelope(msgspec.Struct, rename="camel"):
    payload: bytes
    payload_type: str
    signatures: list[_Signature]

    @property
    def signed_bytes(self) -> bytes:
        """As DSSE defines them."""
        kind = self.payload_type.encode()
        return b"DSSEv1 %d %s %d %s" % (len(kind), kind, len(self.payload), self.payload)


class _Bundle(msgspec.Struct, rename="camel"):
    dsse_envelope: _Envelope
    verification_material: object = None
    media_type: str = "application/vnd.dev.sigstore.bundle.v0.3+json"


class PrivateKey:
    def __init__(self, path: str) -> None:
        try:
            self._key: Any = serialization.load_pem_private_key(_read(path), None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise UsageError(f"{path} is not a private key in PEM with no password. {_MAKE_ONE}") from None
        self._scheme = _scheme(self._key.public_key(), path)

    def sign(self, path: str, sha256: str, seals: list[FileSeal]) -> None:
        subject = Subject(os.path.basename(path), {"sha256": sha256})
        statement = Statement(subject=[subject], predicate_type=APPROVAL_TYPE, predicate=Approval("approved", seals))
        envelope = _Envelope(statement.encoded(), _PAYLOAD_TYPE, [])
        envelope.signatures.append(_Signature(self._key.sign(envelope.signed_bytes, *self._scheme)))
        form = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
        hint = hashlib.sha256(self._key.public_key().public_bytes(*form)).digest()
        replace_file(path + SIGNATURE, msgspec.json.encode(_Bundle(envelope, {"publicKey": {"hint": hint}})))


class PublicKey:
    def __init__(self, path: str) -> None:
        try:
            self._key: Any = serialization.load_pem_public_key(_read(path))
        except (ValueError, UnsupportedAlgorithm):
            raise UsageError(f"{path} is not a public key in PEM. Get one with: openssl pkey -in KEY -pubout") from None
        self._scheme = _scheme(self._key, path)

    def objection(self, bundle: bytes | None, sha256: str, seals: list[FileSeal]) -> str | None:
        """None if this key's holder approved these bytes, on these seals."""
        if bundle is None:
            return "it is not signed"
        try:
            envelope = msgspec.json.decode(bundle, type=_Bundle).dsse_envelope
            (signature,) = envelope.signatures
            self._key.verify(signature.sig, envelope.signed_bytes, *self._scheme)
            statement = msgspec.convert(loads(envelope.payload), Statement[Approval])
        except InvalidSignature:
            return "its signature was not made with this key"
        except (ValueError, RecursionError):
            return "its signature is damaged, or is not model-floor's"
        if (envelope.payload_type, statement.predicate_type) != (_PAYLOAD_TYPE, APPROVAL_TYPE):
            return "its signature is not model-floor's"
        if not any(subject.digest.get("sha256") == sha256 for subject in statement.subject):
            return "it has changed since it was signed"
        return (
            None if statement.predicate == Approval("approved", seals) else "its seals are not those that were signed"
        )


def _read(path: str) -> bytes:
    with open(path, "rb") as file:  # a pipe will do, so that a key need not be on disk
        return file.read(1 << 16)


def _scheme(key: object, path: str) -> tuple[ec.ECDSA, ...]:
    if isinstance(key, ed25519.Ed25519PublicKey):
        return ()
    if isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1):
        return (ec.ECDSA(hashes.SHA256()),)
    raise UsageError(f"{path} is neither a P-256 nor an Ed25519 key. {_MAKE_ONE}")
