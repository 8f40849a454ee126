"""Measures gatefold beside llama.cpp on one model: speed, peak memory, and KL divergence from f32.

It needs numpy and safetensors, gatefold's programs built for the model, and llama.cpp's programs. It prints Markdown.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

PREFILL = 512
DECODE = 64


@dataclass
class Run:
    prefill: float
    decode: float
    megabytes: float


def execute(*command: object) -> tuple[str, float]:
    """The output of a command, and its peak resident memory in MB."""
    with tempfile.TemporaryFile("w+") as errors:
        words = [str(word) for word in command]
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=errors, text=True) as process:
            assert process.stdout is not None
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            errors.seek(0)
            sys.exit(f"{words[0]} failed: {errors.read()[-2000:]}")
    return output, usage.ru_maxrss * 1024 / 1e6


def run_ours(args: argparse.Namespace) -> Run:
    model = ("--model", args.model, "--weights", args.weights, "--threads", args.threads)
    output, megabytes = execute(args.bin / "bench", *model, "-p", PREFILL, "-n", DECODE, "-r", 1)
    result = json.loads(output)
    return Run(result["prefill"], result["decode"], megabytes)


def run_peer(args: argparse.Namespace) -> Run:
    """The peer gets the better of its two attention kernels, for each kind of work."""
    work = ("-p", PREFILL, "-n", DECODE, "-r", 1, "-fa", "0,1", "-o", "json")
    output, megabytes = execute(args.llama / "llama-bench", "-m", args.gguf, "-t", args.threads, *work)
    tests = json.loads(output)
    prefill, decode = (max(test["avg_ts"] for test in tests if test[kind]) for kind in ("n_prompt", "n_gen"))
    return Run(prefill, decode, megabytes)


def compare_speed(args: argparse.Namespace) -> None:
    rounds = [(run_ours(args), run_peer(args)) for _ in range(args.rounds)]
    for field, label in (
        ("prefill", f"Prefill of {PREFILL}, tokens/s"),
        ("decode", f"Decoding {DECODE}, tokens/s"),
        ("megabytes", "Peak memory, MB"),
    ):
        ours, peer = ([getattr(pair[side], field) for pair in rounds] for side in (0, 1))
        ratios = [a / b for a, b in zip(ours, peer, strict=True)]
        spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"| {label} | {statistics.median(ours):.1f} | {statistics.median(peer):.1f} | {spread} |", flush=True)


def log_probabilities(args: argparse.Namespace, ids: Path, weights: str) -> np.ndarray:
    """For the positions that llama-perplexity scores: the second half of a chunk, but its last."""
    out = ids.with_suffix(".safetensors")
    execute(args.bin / "score", "--model", args.model, "--weights", weights, "--ids", ids, "--out", out)
    logits = load_file(out)["logits"][PREFILL // 2 : -1].astype(np.float64)
    logits -= logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def compare_quality(args: argparse.Namespace) -> None:
    """Each engine against its own f32, on the tokens that the peer stored with its base."""
    command = ("-m", args.gguf, "-c", PREFILL, "-b", PREFILL, "-t", args.threads, "--kl-divergence")
    output, _ = execute(args.llama / "llama-perplexity", *command, "--kl-divergence-base", args.kl_base)
    found = re.search(r"Mean +KLD: +([\d.]+) ± +([\d.]+)", output)
    if found is None:
        sys.exit("llama-perplexity printed no mean KL divergence")

    context, _, chunks = np.fromfile(args.kl_base, np.int32, count=3, offset=8)
    if context != PREFILL:
        sys.exit(f"{args.kl_base} has chunks of {context} tokens; expected {PREFILL}")
    divergences: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        ids = Path(folder) / "ids.txt"
        for chunk in np.fromfile(args.kl_base, np.int32, count=context * chunks, offset=20).reshape(chunks, context):
            ids.write_text(" ".join(map(str, chunk)), encoding="ascii")
            exact, rounded = (log_probabilities(args, ids, weights) for weights in ("f32", args.weights))
            divergences.extend((np.exp(exact) * (exact - rounded)).sum(axis=1))
    mean, error = statistics.mean(divergences), statistics.stdev(divergences) / len(divergences) ** 0.5
    peer = f"{float(found[1]):.5f} ± {float(found[2]):.5f}"
    print(f"| Mean KL divergence from f32 | {mean:.5f} ± {error:.5f} | {peer} | {mean / float(found[1]):.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, required=True, help="the folder of gatefold's bench and score")
    parser.add_argument("--model", type=Path, required=True, help="the checkpoint's folder")
    parser.add_argument("--weights", default="q8")
    parser.add_argument("--llama", type=Path, required=True, help="the folder of llama-bench and llama-perplexity")
    parser.add_argument("--gguf", type=Path, required=True, help="the same model, in the format to compare with")
    parser.add_argument("--kl-base", type=Path, help="llama-perplexity's --kl-divergence-base of the f32 model")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=5, help="of the speed test; 0 skips it")
    args = parser.parse_args()
    print(f"| | gatefold {args.weights} | llama.cpp | Ratio |\n|---|---|---|---|")
    if args.rounds > 0:
        compare_speed(args)
    if args.kl_base:
        compare_quality(args)


if __name__ == "__main__":
    main()
