"""The checksum of a trace or a predictor: XXH3 of the whole file, with zeros in place of its own 16 digits."""

from pathlib import Path

import xxhash

BLANK = {"xxh3": "0" * 16}
BEFORE = b'"xxh3":"'


def compute(path: Path) -> tuple[int, bytes, bytes]:
    """The offset of the digits, those that stand there, and those that should."""
    with path.open("rb") as file:
        start = file.read(8)
        start += file.read(int.from_bytes(start, "little"))
        offset = start.find(BEFORE) + len(BEFORE)
        digest = xxhash.xxh3_64(start[:offset] + b"0" * 16 + start[offset + 16 :])
        while piece := file.read(1 << 20):
            digest.update(piece)
    return offset, start[offset : offset + 16], digest.hexdigest().encode()


def matches(path: Path) -> bool:
    _, stored, expected = compute(path)
    return stored == expected


def fill_in(path: Path) -> None:
    """For a file whose metadata has `BLANK`."""
    offset, _, expected = compute(path)
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(expected)
