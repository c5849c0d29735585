"""Hashes that are the same in every process, so that nothing depends on worker order or the hash seed."""

import hashlib

import msgspec


def digest(value: object) -> str:
    """A short fingerprint of any value that JSON can hold. The order of keys does not matter."""
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()[:16]


def derive_seed(*parts: str | int) -> int:
    """A 31-bit seed, which every sampler and server accepts, that depends on these parts alone."""
    return int(digest(parts)[:8], 16) >> 1
