"""Runs gatefold, llama.cpp and ik_llama.cpp on one GGUF file, and reads their speeds."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

PREFILL = 512
TURN = 32
DECODE = 64


@dataclass(frozen=True)
class Work:
    """So many tokens at once, or one by one if it is 1, after `depth` others."""

    tokens: int
    depth: int

    def __str__(self) -> str:
        kind = "Decoding" if self.tokens == 1 else f"Prefill, {self.tokens}"
        return f"{kind}, after {self.depth:,}" if self.depth else kind


@dataclass
class Run:
    speeds: dict[Work, float]
    megabytes: float


@dataclass(frozen=True)
class Engine:
    """A program with its settings. `run` takes the file and the depth."""

    name: str
    run: Callable[[Path, int], Run]


def execute(*command: object, log: bool = False) -> tuple[str, float]:
    """The output of a command, or with `log` its stderr, and its peak resident memory in MB."""
    # A direct child would inherit this script's own peak, so GNU time stands between.
    words = ["time", "--format", "\n%M", *map(str, command)]
    result = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed: {result.stderr[-2000:]}")
    logged, kilobytes = result.stderr.rstrip().rpartition("\n")[::2]
    return logged if log else result.stdout, int(kilobytes) * 1024 / 1e6


def gatefold(programs: Path, threads: int, simd: str | None, packed: Path | None = None) -> Engine:
    """With the f16 cache that the peers have. It runs `packed`, if that is given, in place of their file."""

    def run(file: Path, depth: int) -> Run:
        command = [programs / "bench", "--model", packed or file, "--threads", threads, "--cache", "f16", "-d", depth]
        command += ["--simd", simd] if simd else []
        output, megabytes = execute(*command, "-p", PREFILL, "-n", DECODE, "-r", 1)
        result = json.loads(output)
        speeds = {Work(PREFILL, depth): result["prefill"], Work(1, depth): result["decode"]}
        if depth == 0:
            speeds[Work(TURN, 0)] = json.loads(execute(*command, "-p", TURN, "-n", 0, "-r", 1)[0])["prefill"]
        return Run(speeds, megabytes)

    return Engine("gatefold", run)


def llama_bench(programs: Path, file: Path, threads: int, depth: int, settings: list[str]) -> Run:
    work = ["-p", PREFILL, "-d", depth] if depth else ["-p", f"{PREFILL},{TURN}"]
    command = (programs / "llama-bench", "-m", file, "-t", threads, "-n", DECODE, "-r", 1, "-o", "json")
    output, megabytes = execute(*command, *work, *settings)
    tests = json.loads(output[output.index("[\n") :])  # ik_llama.cpp prints its repacking first
    return Run({Work(test["n_prompt"] or 1, depth): test["avg_ts"] for test in tests}, megabytes)


def llama_cpp(programs: Path, threads: int) -> list[Engine]:
    def with_settings(*settings: str) -> Engine:
        name = " ".join(("llama.cpp", *settings))
        return Engine(name, lambda file, depth: llama_bench(programs, file, threads, depth, list(settings)))

    # Unmapped, it does not hold repacked weights twice.
    return [with_settings("-fa", flash, "-lm", "none") for flash in "01"]


def ik_llama_cpp(programs: Path, threads: int) -> list[Engine]:
    """Its llama-bench cannot time a prefill on a filled cache, so llama-sweep-bench does."""

    def with_switches(*switches: str) -> Engine:
        def run(file: Path, depth: int) -> Run:
            if depth == 0:
                return llama_bench(programs, file, threads, 0, [word for name in switches for word in (name, "1")])
            work = ("-c", depth + PREFILL, "-ub", PREFILL, "-n", DECODE, "--output-format", "jsonl")
            command = (programs / "llama-sweep-bench", "-m", file, "-t", threads)
            output, megabytes = execute(*command, *work, *switches, log=True)
            rows = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
            row = next(row for row in rows if row["n_kv"] == depth)
            return Run({Work(PREFILL, depth): row["speed_pp"], Work(1, depth): row["speed_tg"]}, megabytes)

        return Engine("ik_llama.cpp" + (", tuned" if switches else ""), run)

    return [with_switches(), with_switches("-rtr", "-muge", "-mqkv", "-thp")]
