"""Compare MiniLM's embeddings and rerankings with ONNX Runtime, and T5's answers with CTranslate2, in f32 and int8.

Needs onnxruntime, ctranslate2 with transformers and torch for its converter, tokenizers and numpy. Every engine gets
text and the same threads, and tokenizes within the measured time. It prints a Markdown table.
"""

import argparse
import itertools
import json
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np
import onnxruntime
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model
from tokenizers import Tokenizer

SENTENCES = 256
PROMPTS = 16
MAX_TOKENS = 64
QUERY = "what does the text say about who may do this"

Result = Any  # rows of embeddings, or lists of ids
Engine = Callable[[], tuple[float, Result]]


@dataclass(frozen=True)
class Setup:
    program: Path
    threads: int
    rounds: int
    scratch: Path

    def ours(self, folder: Path, weights: str, lines: list[str]) -> Engine:
        def run() -> tuple[float, Result]:
            file = self.scratch / "lines"
            file.write_text("\n".join(lines), encoding="utf-8")
            found = json.loads(subprocess.check_output([self.program, folder, weights, str(self.threads), file]))
            return found["seconds"], found["answers"] or np.reshape(found["values"], (len(lines), -1))

        return run


def timed(work: Callable[[], Result]) -> Engine:
    def run() -> tuple[float, Result]:
        start = time.perf_counter()
        result = work()
        seconds = time.perf_counter() - start
        time.sleep(0.5)  # its threads spin for a while, and must not take a core from the next engine
        return seconds, result

    return run


def onnx_engine(session: onnxruntime.InferenceSession, tokenizer: Tokenizer, lines: list[str], batch: int) -> Engine:
    """Sentences are sorted by length, as sentence-transformers does, so that little is padding."""

    ranks = len(session.get_outputs()[0].shape) == 2  # a cross-encoder, whose query is the first line

    def work() -> Result:
        encoded = [tokenizer.encode(lines[0], line) if ranks else tokenizer.encode(line) for line in lines]
        order = np.argsort([len(text) for text in encoded])
        parts = []
        for first in range(0, len(lines), batch):
            chosen = [encoded[index] for index in order[first : first + batch]]
            ids = np.array([own.ids + [0] * (len(chosen[-1]) - len(own)) for own in chosen])
            types = np.array([own.type_ids + [0] * (len(chosen[-1]) - len(own)) for own in chosen])
            mask = (ids != 0).astype(np.int64)
            rows = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": types})[0]
            parts.append(rows if ranks else (mask[:, None, :].astype(np.float32) @ rows)[:, 0])
        found = np.concatenate(parts)[np.argsort(order)]
        return found if ranks else found / np.linalg.norm(found, axis=1, keepdims=True)

    return timed(work)


def onnx_engines(setup: Setup, folder: Path, exported: Path, lines: list[str], *, int8: bool) -> dict[str, Engine]:
    """The graph as exported and with attention fused, at several batch sizes."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(512)
    fused = setup.scratch / "fused.onnx"
    optimize_model(str(exported), "bert", num_heads=12, hidden_size=384).save_model_to_file(str(fused))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = setup.threads
    engines = {}
    for name, graph in (("plain", exported), ("fused", fused)):
        file = setup.scratch / f"{name}-int8.onnx" if int8 else graph
        if int8:
            quantize_dynamic(graph, file, weight_type=QuantType.QInt8, extra_options={"DefaultTensorType": 1})
        session = onnxruntime.InferenceSession(file, options)
        for batch in (4, 8, 16, 32):
            engines[f"{name} graph, batches of {batch}"] = onnx_engine(session, tokenizer, lines, batch)
    return engines


def ctranslate_engine(setup: Setup, folder: Path, lines: list[str], kind: str) -> Engine:
    """One prompt at a time, greedily."""
    converted = setup.scratch / folder.name
    if not converted.exists():
        ctranslate2.converters.TransformersConverter(str(folder)).convert(str(converted))
    translator = ctranslate2.Translator(str(converted), compute_type=kind, intra_threads=setup.threads)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    options = {"beam_size": 1, "max_decoding_length": MAX_TOKENS, "min_decoding_length": 0, "return_end_token": True}

    def answer(line: str) -> list[int]:
        pieces = translator.translate_batch([tokenizer.encode(line).tokens], **options)[0].hypotheses[0]
        return [tokenizer.token_to_id(piece) for piece in pieces]

    return timed(lambda: [answer(line) for line in lines])


def work_in(result: Result) -> int:
    """Sentences, or new tokens."""
    return sum(map(len, result)) if isinstance(result, list) else len(result)


def agreement(result: Result, exact: Result) -> str:
    if isinstance(result, list):
        return f"{sum(a == b for a, b in zip(result, exact, strict=True))} of {len(exact)}"
    if exact.shape[1] == 1:
        return f"{np.abs(result - exact).max():.1e}"
    return f"{(result * exact).sum(axis=1).min():.5f}"


def race(setup: Setup, ours: Engine, peers: dict[str, Engine], exact: Result) -> str:
    """The peer's fastest setting, by the best of three trials, alternates with gatefold."""
    name = min(peers, key=lambda name: min(peers[name]()[0] for _ in range(3 if len(peers) > 1 else 1)))
    runs = [(ours(), peers[name]()) for _ in range(setup.rounds)]
    speeds = [[work_in(result) / seconds for seconds, result in pair] for pair in runs]
    ratios = [mine / theirs for mine, theirs in speeds]
    cells = [f"{statistics.median(side):.0f}" for side in zip(*speeds, strict=True)]
    cells.append(f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
    return " | ".join([*cells, *(agreement(result, exact) for _, result in runs[0]), name])


def sentences_of(text: str) -> Iterator[str]:
    for sentence in re.split(r"(?<=[.!?])\s+", text):
        if re.fullmatch(r"[A-Z][\w\s,;'()-]{30,400}[.!?]", sentence):
            yield " ".join(sentence.split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, required=True, help="the folder with text_models")
    parser.add_argument("--text", type=Path, required=True, help="English prose to take the sentences from")
    parser.add_argument("--minilm", type=Path, nargs=2, help="all-MiniLM-L6-v2's folder, and its export as ONNX")
    parser.add_argument("--ranker", type=Path, nargs=2, help="the same of ms-marco-MiniLM-L6-v2")
    parser.add_argument("--t5", type=Path, nargs="*", default=[], help="the folders of t5-small and flan-t5-small")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    lines = list(itertools.islice(sentences_of(args.text.read_text(encoding="utf-8")), SENTENCES))
    if len(lines) < SENTENCES:
        parser.error(f"the text has {len(lines)} plain sentences; expected {SENTENCES}")
    prompts = [f"translate English to German: {line}" for line in lines[:PROMPTS]]
    print("| Model | Weights | gatefold | Peer | Ratio | Our agreement | The peer's | Its setting |")
    with tempfile.TemporaryDirectory() as scratch:
        setup = Setup(args.bin / "text_models", args.threads, args.rounds, Path(scratch))
        exports = dict(pair for pair in (args.minilm, args.ranker) if pair)
        for folder in [*exports, *args.t5]:
            texts = prompts if folder in args.t5 else lines
            if args.ranker and folder == args.ranker[0]:
                texts = [QUERY, *(" ".join(lines[first : first + 3]) for first in range(0, SENTENCES - 2, 3))]
            exact = setup.ours(folder, "f32", texts)()[1]
            for weights, kind in (("f32", "float32"), ("q8", "int8")):
                if folder in args.t5:
                    peers = {kind: ctranslate_engine(setup, folder, texts, kind)}
                else:
                    peers = onnx_engines(setup, folder, exports[folder], texts, int8=kind == "int8")
                row = race(setup, setup.ours(folder, weights, texts), peers, exact)
                print(f"| {folder.name} | {weights} | {row} |", flush=True)


if __name__ == "__main__":
    main()
