"""Random personal names. A name's hash assigns it to one split, so test names never occur in training."""

from zlib import crc32

from numpy.random import Generator

# The onsets, vowels, codas and optional suffixes.
_NAME_PARTS = (
    "b br c ch d dr f fl g gr h j k l m n p pr qu r s sh st t tr v w wh x y z",
    "a e i o u a e o ar er or an en in ul ee ow ay",
    "b ck d f g k l ll m n nd p r rb s sk t tt v w x z",
    "a o y ie er en son ton ley man ski ez ov ini ard ell is ford wick berg",
)
_SPLIT_BY_HASH_BUCKET = ("dev", "test", "test", "train", "train", "train", "train", "train")


def sample_name(rng: Generator, split: str) -> str:
    """Sample a capitalized name that belongs to `split`: "train", "dev" or "test"."""
    while True:
        name = "".join(str(rng.choice(part.split())) for part in _NAME_PARTS[: 3 + int(rng.random() < 0.8)])
        if _SPLIT_BY_HASH_BUCKET[crc32(name.encode()) % len(_SPLIT_BY_HASH_BUCKET)] == split:
            return name.capitalize()
