"""KL divergence from f32, each engine against its own, on the tokens and positions that llama-perplexity scores."""

import json
import re
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from engines import PREFILL, execute
from safetensors.numpy import load_file

FORMATS = ("q8", "q8_32", "q4", "q3")


@dataclass
class Quality:
    name: str
    megabytes: float
    mean: float
    error: float


def of_llama_cpp(programs: Path, file: Path, base: Path, threads: int) -> Quality:
    command = ("-m", file, "-c", PREFILL, "-b", PREFILL, "-t", threads, "--kl-divergence")
    output, _ = execute(programs / "llama-perplexity", *command, "--kl-divergence-base", base)
    found = re.search(r"Mean +KLD: +([\d.]+) ± +([\d.]+)", output)
    if found is None:
        sys.exit("llama-perplexity printed no mean KL divergence")
    return Quality(f"llama.cpp, {file.stem}", file.stat().st_size / 1e6, float(found[1]), float(found[2]))


def log_probabilities(programs: Path, model: tuple[object, ...], tokens: np.ndarray) -> np.ndarray:
    """Of the second half of the positions, but the last. `model` is the flags that load it."""
    with tempfile.TemporaryDirectory() as folder:
        ids, out = Path(folder, "ids.txt"), Path(folder, "logits.safetensors")
        ids.write_text(" ".join(map(str, tokens)), encoding="ascii")
        execute(programs / "score", *model, "--ids", ids, "--out", out)
        logits = load_file(out)["logits"][PREFILL // 2 : -1].astype(np.float64)
    logits -= logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def of_gatefold(programs: Path, folder: Path, packed: list[Path], base: Path) -> Iterator[Quality]:
    context, _, chunks = np.fromfile(base, np.int32, count=3, offset=8)
    if context != PREFILL:
        sys.exit(f"{base} has chunks of {context} tokens; expected {PREFILL}")
    models: dict[str, tuple[object, ...]] = {name: ("--model", folder, "--weights", name) for name in FORMATS}
    models |= {file.stem: ("--model", file) for file in packed}
    found: dict[str, list[float]] = {name: [] for name in models}
    for tokens in np.fromfile(base, np.int32, count=context * chunks, offset=20).reshape(chunks, context):
        exact = log_probabilities(programs, ("--model", folder, "--weights", "f32"), tokens)
        for name, values in found.items():
            values.extend((np.exp(exact) * (exact - log_probabilities(programs, models[name], tokens))).sum(axis=1))
    for name, values in found.items():
        output, _ = execute(programs / "bench", *models[name], "-p", 1, "-n", 0)
        error = statistics.stdev(values) / len(values) ** 0.5
        yield Quality(f"gatefold, {name}", json.loads(output)["weight_bytes"] / 1e6, statistics.mean(values), error)
