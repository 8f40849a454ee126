"""Puts gatefold's engine and ik_llama.cpp's server under the same load, in turns, and prints a table.

Each caller sends its next request after a random pause. A prompt is a passage of the text, after a system prompt that
all share, and each answer has a fixed length. The server listens on the loopback address alone.
"""

import argparse
import http.client
import json
import random
import socket
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

Record = dict[str, Any]
Load = list[list[Record]]
PEER_FLAGS = {"ik_llama.cpp": [], "ik_llama.cpp, tuned": ["-rtr", "-muge", "-mqkv", "-thp"]}


def make_load(ids: list[int], arguments: argparse.Namespace, seed: int) -> Load:
    dice = random.Random(seed)

    def request() -> Record:
        length = dice.randint(50, 250)
        first = dice.randrange(arguments.shared, len(ids) - length)
        tokens = ids[: arguments.shared] + ids[first : first + length]
        return {"pause": dice.expovariate(1), "tokens": tokens, "length": dice.randint(32, 128)}

    return [[request() for _ in range(arguments.requests)] for _ in range(arguments.callers)]


def run_ours(arguments: argparse.Namespace, load: Load) -> Load:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "load.json"
        file.write_text(json.dumps(load), encoding="utf-8")
        output = subprocess.run([arguments.bin / "serving", arguments.model, file], capture_output=True, check=True)
    records: Load = json.loads(output.stdout)
    return records


def ask_peer(port: int, start: float, requests: list[Record]) -> list[Record]:
    records = []
    for request in requests:
        time.sleep(request["pause"])
        times = [time.perf_counter() - start]
        body = {"prompt": request["tokens"], "n_predict": request["length"], "temperature": 0, "ignore_eos": True}
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("POST", "/completion", json.dumps(body | {"stream": True, "cache_prompt": True}))
        event: Record = {}
        for line in connection.getresponse():
            if line.startswith(b"data: {") and (event := json.loads(line[6:])).get("content"):
                times.append(time.perf_counter() - start)
        records.append({"times": times, "tokens": event["tokens_predicted"], "end": time.perf_counter() - start})
    return records


def wait_for_peer(server: "subprocess.Popen[bytes]", port: int) -> None:
    while server.poll() is None:
        time.sleep(0.2)
        try:
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("GET", "/health")
            if connection.getresponse().status == http.HTTPStatus.OK:
                return
        except ConnectionError:
            continue
    raise RuntimeError(f"the server has ended with the code {server.returncode}")


def run_peer(arguments: argparse.Namespace, load: Load, flags: list[str]) -> Load:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    sizes = ["-np", str(len(load)), "-c", str(len(load) * (arguments.shared + 512)), "-t", str(arguments.threads)]
    command = [arguments.server, "-m", arguments.model, "--host", "127.0.0.1", "--port", str(port), *sizes, *flags]
    with tempfile.TemporaryDirectory() as folder:
        server = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            wait_for_peer(server, port)
            start = time.perf_counter()
            with ThreadPoolExecutor(len(load)) as callers:
                return list(callers.map(lambda requests: ask_peer(port, start, requests), load))
        finally:
            server.kill()
            server.wait()


def figures_of(callers: Load) -> list[float]:
    """Tokens a second, and then the median and 99th percentile of the ms to the first token, and between two."""
    records = [record for caller in callers for record in caller]
    first = [record["times"][1] - record["times"][0] for record in records if len(record["times"]) > 1]
    between = [after - before for record in records for before, after in pairwise(record["times"][1:])]
    cuts = [statistics.quantiles(times, n=100, method="inclusive") for times in (first, between)]
    rate = sum(record["tokens"] for record in records) / max(record["end"] for record in records)
    return [rate, *(1000 * cut[index] for cut in cuts for index in (49, 98))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, required=True, help="the folder with `serving` and `tokenize`")
    parser.add_argument("--server", type=Path, required=True, help="ik_llama.cpp's llama-server")
    parser.add_argument("--model", type=Path, required=True, help="a GGUF file")
    parser.add_argument("--text", type=Path, required=True, help="prose of some thousand tokens")
    parser.add_argument("--callers", type=int, default=16)
    parser.add_argument("--requests", type=int, default=3, help="of each caller")
    parser.add_argument("--shared", type=int, default=0, help="the tokens of the system prompt")
    parser.add_argument("--threads", type=int, default=2, help="the peer's; ours takes every core")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    tokenize = [arguments.bin / "tokenize", "--model", arguments.model, "--text", arguments.text]
    ids = [int(word) for word in subprocess.run(tokenize, capture_output=True, check=True).stdout.split()]

    rounds: dict[str, list[list[float]]] = {name: [] for name in ("gatefold", *PEER_FLAGS)}
    ratios = []
    for seed in range(arguments.rounds):
        load = make_load(ids, arguments, seed)
        rounds["gatefold"].append(figures_of(run_ours(arguments, load)))
        for name, flags in PEER_FLAGS.items():
            rounds[name].append(figures_of(run_peer(arguments, load, flags)))
        ratios.append(rounds["gatefold"][-1][0] / max(rounds[name][-1][0] for name in PEER_FLAGS))
    print("| | Tokens a second | First token: median | 99th | Between tokens: median | 99th |\n" + "|---" * 6 + "|")
    for name, figures in rounds.items():
        print(f"| {name} |", *(f"{statistics.median(column):.0f} |" for column in zip(*figures, strict=True)))
    print(f"\nAgainst the faster peer: {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
