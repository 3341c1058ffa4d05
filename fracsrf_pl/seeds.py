"""Random streams that depend only on what they are named by, never on what ran before."""

import hashlib

import torch


def derive_seed(*keys: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(keys).encode(), digest_size=7).digest())


def generator(*keys: int | str) -> torch.Generator:
    return torch.Generator().manual_seed(derive_seed(*keys))
