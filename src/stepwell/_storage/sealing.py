"""Every stored blob is sealed, so that damage is noticed and no blob can stand in for another.

    plain      0x00, CRC-32 (4 bytes), data
    encrypted  0x01, key id (4 bytes), nonce (12 bytes), AES-256-GCM ciphertext and tag

Both cover a *context*: text that spells out the key columns of the blob's row.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any, Final
from zlib import crc32

from stepwell.errors import CorruptDataError, EncryptionKeyError

EncryptionKey = bytes | Sequence[bytes | None] | None
"""A key, or several: the first writes and all read. `None` among them stands for plain rows."""

_PLAIN: Final = b"\0"
_ENCRYPTED: Final = b"\1"
_plain_header = struct.Struct(">xI").pack


def _derive(key: bytes, purpose: bytes, size: int) -> bytes:
    return blake2b(purpose, key=key, digest_size=size).digest()


def _cipher(key: bytes) -> Any:
    if not isinstance(key, bytes) or len(key) != 32:
        raise ValueError("An encryption_key must be 32 bytes, such as secrets.token_bytes(32).")
    try:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
    except ImportError as error:
        raise ImportError("Encryption needs: pip install 'stepwell[encryption]'") from error
    return AESGCM(key)


def _header(key: bytes) -> bytes:
    return _ENCRYPTED + _derive(key, b"key id", 4)


class Sealer:
    def __init__(self, encryption_key: EncryptionKey = None) -> None:
        several = isinstance(encryption_key, list | tuple)
        keys: list[Any] = [*encryption_key] if several else [encryption_key]  # type: ignore[misc]
        if not keys:
            raise ValueError("encryption_key is an empty list; give a key, or None.")
        ciphers = {key: _cipher(key) for key in keys if key is not None}
        self._ciphers = {_header(key): cipher for key, cipher in ciphers.items()}
        self._reads_plain = None in keys
        self._tag_keys = [b"" if key is None else _derive(key, b"tags", 32) for key in keys]
        self.encrypts = keys[0] is not None
        self._header = _header(keys[0]) if self.encrypts else _PLAIN

    def seal(self, data: bytes, context: str) -> bytes:
        bound = context.encode()
        if not self.encrypts:
            return _plain_header(crc32(data, crc32(bound))) + data
        nonce = os.urandom(12)
        secret = self._ciphers[self._header].encrypt(nonce, data, bound)
        return b"".join((self._header, nonce, secret))

    def unseal(self, blob: bytes, context: str) -> bytes:
        if type(blob) is not bytes:
            raise _damaged(context)
        header, bound = blob[:5], context.encode()
        if (cipher := self._ciphers.get(header)) is not None:
            try:
                data: bytes = cipher.decrypt(blob[5:17], blob[17:], bound)
            except Exception:
                raise _damaged(context) from None
            return data
        data = blob[5:]
        if header == _plain_header(crc32(data, crc32(bound))):
            if self._reads_plain:
                return data
            raise EncryptionKeyError(
                "Found data that is not encrypted, although an encryption_key was given. To "
                "encrypt a plain database, open it with encryption_key=[key, None] and call "
                "rotate_key()."
            )
        if header[:1] == _ENCRYPTED and len(blob) >= 33:
            raise EncryptionKeyError(
                "The data was encrypted with another key than the encryption_key given."
                if self._ciphers
                else "The data is encrypted; open the database with its encryption_key."
            )
        raise _damaged(context)

    def tags(self, data: bytes) -> list[bytes]:
        """Digests by which `data` can be looked up without being stored: one for each key."""
        return [blake2b(data, key=key, digest_size=16).digest() for key in self._tag_keys]


def _damaged(context: str) -> CorruptDataError:
    where = ", ".join(repr(part) for part in context.split("\0") if part)
    return CorruptDataError(f"The stored row at {where} is damaged: it fails its checksum.")
