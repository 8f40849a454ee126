"""Times `generate` from the start of its process to its first token. The pairs of program and model take turns."""

import argparse
import statistics
import subprocess
import time


def seconds_to_first_token(program: str, model: str) -> float:
    command = [program, "--model", model, "--prompt", "The capital of France is", "--max-tokens", "1"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        printed = process.stdout is not None and process.stdout.read(1)
        seconds = time.perf_counter() - start
        process.communicate()
    if process.returncode != 0 or not printed:
        raise SystemExit(f"{program} gave no token for {model}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", nargs=2, action="append", required=True, metavar=("GENERATE", "MODEL"))
    parser.add_argument("--rounds", type=int, default=15)
    given = parser.parse_args()
    rounds = [[seconds_to_first_token(*pair) for pair in given.run] for _ in range(given.rounds)]
    for (program, model), times in zip(given.run, zip(*rounds, strict=True), strict=True):
        print(f"{statistics.median(times):.3f} s ({min(times):.3f} to {max(times):.3f}): {program} {model}")


if __name__ == "__main__":
    main()
