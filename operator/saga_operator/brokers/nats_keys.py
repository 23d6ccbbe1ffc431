"""A NATS user's seed, which is an Ed25519 key. The `nkeys` package has no wheel, so the image cannot have it."""

import re
from base64 import b32decode, b32encode, b64encode
from binascii import crc_hqx
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from saga_operator.brokers.base import BrokerError

_CREDENTIALS = re.compile(r"BEGIN NATS USER JWT-+\s+(\S+).*BEGIN USER NKEY SEED-+\s+(\S+)", re.DOTALL)
# What makes a public key begin with U in base 32.
_USER = b"\xa0"


@dataclass(frozen=True)
class User:
    key: Ed25519PrivateKey
    jwt: str | None = field(repr=False)

    @property
    def public_key(self) -> str:
        return b32encode(_with_checksum(_USER + self.key.public_key().public_bytes_raw())).decode()

    def sign(self, nonce: str) -> bytes:
        return b64encode(self.key.sign(nonce.encode()))


def user_in(auth: Mapping[str, str]) -> User | None:
    if "credentials" not in auth:
        return User(_key(auth["nkey"], "nkey"), None) if "nkey" in auth else None
    if not (found := _CREDENTIALS.search(auth["credentials"])):
        raise BrokerError("SecretUnusable", "auth.credentials is not a NATS .creds file")
    return User(_key(found[2], "credentials"), found[1])


def _key(seed: str, name: str) -> Ed25519PrivateKey:
    with suppress(ValueError):
        if seed.startswith("SU") and (raw := b32decode(seed + "======")) == _with_checksum(raw[:-2]):
            return Ed25519PrivateKey.from_private_bytes(raw[2:-2])
    raise BrokerError("SecretUnusable", f"auth.{name} holds no user's seed")


def _with_checksum(raw: bytes) -> bytes:
    return raw + crc_hqx(raw, 0).to_bytes(2, "little")
