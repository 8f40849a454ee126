"""Check the example programs on a real model against a reference from make_references.py.

Needs the standard library only.
"""

import argparse
import json
import re
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import zip_longest
from math import hypot
from operator import mul
from pathlib import Path
from typing import Any

# Relative to the largest logit. Two orders of summation in f32 differ by far less.
TOLERANCE = 1e-4
COSINE = 0.9999


class CheckError(Exception):
    """A program failed, or its result differs from the reference."""


@dataclass(frozen=True)
class Subject:
    """The programs and the model under test."""

    programs: Path
    model: Path
    reference: dict[str, Any]
    scratch: Path

    def run(self, program: str, *arguments: str | Path) -> "subprocess.CompletedProcess[str]":
        command = [self.programs.absolute() / program, "--model", self.model, *arguments]
        result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", timeout=600)
        if result.returncode != 0:
            raise CheckError(f"exit code {result.returncode}: {result.stderr.strip()}")
        return result


def compare_ids(printed: str, expected: list[int]) -> str:
    for position, (found, wanted) in enumerate(zip_longest(printed.split(), map(str, expected))):
        if found != wanted:
            raise CheckError(f"id {position} is {found}; expected {wanted}")
    return f"{len(expected)} ids are equal"


def check_tokenize(subject: Subject) -> str:
    text = subject.scratch / "text.txt"
    text.write_bytes(subject.reference["text"].encode())
    return compare_ids(subject.run("tokenize", "--text", text).stdout, subject.reference["text_ids"])


def check_generate(subject: Subject) -> str:
    greedy = subject.reference["greedy"]
    options = ["--weights", "f32", "--temperature", "0", "--max-tokens", str(len(greedy)), "--print-ids"]
    return compare_ids(subject.run("generate", *options, "--prompt", subject.reference["prompt"]).stdout, greedy)


def read_tensor(path: Path, name: str, shape: list[int]) -> bytes:
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    entry = json.loads(data[8:start]).get(name, {})
    if entry.get("dtype") != "F32" or entry.get("shape") != shape:
        raise CheckError(f"tensor {name} is {entry}; expected F32 of shape {shape}")
    return data[start + entry["data_offsets"][0] :]


def check_score(subject: Subject) -> str:
    reference = subject.reference
    ids = ([reference["start"]] if "start" in reference else reference["prompt_ids"]) + reference["greedy"]
    inputs = {"--ids": reference["prompt_ids"], "--decoder-ids": ids} if "start" in reference else {"--ids": ids}
    flags: list[str | Path] = []
    for flag, values in inputs.items():
        (subject.scratch / flag).write_text(" ".join(map(str, values)), encoding="utf-8")
        flags += [flag, subject.scratch / flag]
    out = subject.scratch / "logits.safetensors"
    subject.run("score", "--weights", "f32", *flags, "--out", out)
    logits = read_tensor(out, "logits", [len(ids), reference["vocabulary"]])
    worst = 0.0
    for row, samples in enumerate(reference["logits"]):
        for column, expected in samples:
            (found,) = struct.unpack_from("<f", logits, 4 * (row * reference["vocabulary"] + column))
            error = abs(found - expected) / reference["largest_logit"]
            if not error <= TOLERANCE:  # also catches NaN
                raise CheckError(f"logit [{row}, {column}] is {found}; expected {expected}")
            worst = max(worst, error)
    return f"at {len(ids)} positions, logits are within {worst:.1e} of the largest"


def check_embed(subject: Subject) -> str:
    reference = subject.reference
    text, out = subject.scratch / "lines.txt", subject.scratch / "embeddings.safetensors"
    text.write_bytes("\n".join(reference["lines"]).encode())
    said = subject.run("embed", "--weights", "f32", "--text", text, "--out", out).stderr
    cut = re.search(r"cut (\d+) of", said)
    if (int(cut[1]) if cut else 0) != reference["cut"]:
        raise CheckError(f"expected {reference['cut']} lines to be cut: {said}")
    rows = reference["embeddings"]
    found = struct.iter_unpack(f"<{len(rows[0])}f", read_tensor(out, "embeddings", [len(rows), len(rows[0])]))
    cosines = [sum(map(mul, a, b)) / hypot(*b) for a, b in zip(found, rows, strict=True)]
    if not all(abs(1 - cosine) <= 1 - COSINE for cosine in cosines):
        raise CheckError(f"the products with the reference's rows are {cosines}")
    return f"for {len(rows)} lines, the least cosine is {min(cosines):.7f}"


def check_rerank(subject: Subject) -> str:
    reference = subject.reference
    text, out = subject.scratch / "lines.txt", subject.scratch / "scores.safetensors"
    text.write_bytes("\n".join(reference["lines"]).encode())
    subject.run("rerank", "--weights", "f32", "--query", reference["query"], "--text", text, "--out", out)
    count = len(reference["scores"])
    found = struct.unpack_from(f"<{count}f", read_tensor(out, "scores", [count]))
    errors = [abs(a - b) for a, b in zip(found, reference["scores"], strict=True)]
    if not all(error <= TOLERANCE for error in errors):
        raise CheckError(f"the scores are {found}; expected {reference['scores']}")
    return f"for {count} lines, the scores are within {max(errors):.1e}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, required=True, help="the folder with the programs")
    parser.add_argument("--name", required=True, help="the model, as download-model.cmake knows it")
    parser.add_argument("--model", type=Path, required=True, help="its folder")
    arguments = parser.parse_args()
    reference = json.loads(Path(__file__).with_name(f"{arguments.name}.json").read_bytes())
    checks = {"generate": check_generate, "score": check_score}
    if "lines" in reference:
        checks = {"embed": check_embed} if "embeddings" in reference else {"rerank": check_rerank}
    checks |= {"tokenize": check_tokenize}
    failed = 0
    with tempfile.TemporaryDirectory() as scratch:
        subject = Subject(arguments.bin, arguments.model, reference, Path(scratch))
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
