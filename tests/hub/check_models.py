"""Check the example programs on a real model against a reference from make_references.py.

Needs the standard library only.
"""

import argparse
import json
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

# Relative to the largest logit. Two orders of summation in f32 differ by far less.
TOLERANCE = 1e-4


class CheckError(Exception):
    """A program failed, or its result differs from the reference."""


@dataclass(frozen=True)
class Subject:
    """The programs and the model under test."""

    programs: Path
    model: Path
    reference: dict[str, Any]
    scratch: Path

    def run(self, program: str, *arguments: str | Path) -> str:
        """Return what the program prints to stdout."""
        command = [self.programs.absolute() / program, "--model", self.model, *arguments]
        result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", timeout=600)
        if result.returncode != 0:
            raise CheckError(f"exit code {result.returncode}: {result.stderr.strip()}")
        return result.stdout


def compare_ids(printed: str, expected: list[int]) -> str:
    for position, (found, wanted) in enumerate(zip_longest(printed.split(), map(str, expected))):
        if found != wanted:
            raise CheckError(f"id {position} is {found}; expected {wanted}")
    return f"{len(expected)} ids are equal"


def check_tokenize(subject: Subject) -> str:
    text = subject.scratch / "text.txt"
    text.write_bytes(subject.reference["text"].encode())
    return compare_ids(subject.run("tokenize", "--text", text), subject.reference["text_ids"])


def check_generate(subject: Subject) -> str:
    greedy = subject.reference["greedy"]
    options = ["--weights", "f32", "--temperature", "0", "--max-tokens", str(len(greedy)), "--print-ids"]
    return compare_ids(subject.run("generate", *options, "--prompt", subject.reference["prompt"]), greedy)


def read_logits(path: Path, shape: list[int]) -> bytes:
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    entry = json.loads(data[8:start]).get("logits", {})
    if entry.get("dtype") != "F32" or entry.get("shape") != shape:
        raise CheckError(f"tensor logits is {entry}; expected F32 of shape {shape}")
    return data[start + entry["data_offsets"][0] :]


def check_score(subject: Subject) -> str:
    reference = subject.reference
    ids = reference["prompt_ids"] + reference["greedy"]
    ids_file, out = subject.scratch / "ids.txt", subject.scratch / "logits.safetensors"
    ids_file.write_text(" ".join(map(str, ids)), encoding="utf-8")
    subject.run("score", "--weights", "f32", "--ids", ids_file, "--out", out)
    logits = read_logits(out, [len(ids), reference["vocabulary"]])
    worst = 0.0
    for row, samples in enumerate(reference["logits"]):
        for column, expected in samples:
            (found,) = struct.unpack_from("<f", logits, 4 * (row * reference["vocabulary"] + column))
            error = abs(found - expected) / reference["largest_logit"]
            if not error <= TOLERANCE:  # also catches NaN
                raise CheckError(f"logit [{row}, {column}] is {found}; expected {expected}")
            worst = max(worst, error)
    return f"at {len(ids)} positions, logits are within {worst:.1e} of the largest"


def find_reference(model: Path) -> dict[str, Any]:
    """Return the reference beside this script that has the model's family and vocabulary."""
    config = json.loads((model / "config.json").read_bytes())
    for path in sorted(Path(__file__).parent.glob("*.json")):
        reference: dict[str, Any] = json.loads(path.read_bytes())
        if (reference["model_type"], reference["vocabulary"]) == (config["model_type"], config["vocab_size"]):
            return reference
    sys.exit(f"{model}: there is no reference for this model")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, required=True, help="the folder with generate, tokenize and score")
    parser.add_argument("--model", type=Path, required=True, help="the folder of Granite or SmolLM2")
    arguments = parser.parse_args()
    checks = {"tokenize": check_tokenize, "generate": check_generate, "score": check_score}
    failed = 0
    with tempfile.TemporaryDirectory() as scratch:
        subject = Subject(arguments.bin, arguments.model, find_reference(arguments.model), Path(scratch))
        for name, check in checks.items():
            try:
                print(f"{name}: {check(subject)}", flush=True)
            except (CheckError, OSError, subprocess.TimeoutExpired) as error:
                print(f"{name}: FAILED: {error}", flush=True)
                failed += 1
    print(f"{len(checks) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
