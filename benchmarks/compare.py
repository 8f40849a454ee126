"""Measures gatefold beside llama.cpp and ik_llama.cpp, and writes comparison.md and comparison.svg.

It needs GNU time, gguf, matplotlib and safetensors. Every setting of both peers gets one trial. The fastest for each
kind of work then alternates with gatefold, round after round.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from statistics import median

import divergence
import engines
import report
from engines import Engine
from roofline import Roofline


def peer_of(engine: Engine) -> str:
    return engine.name.split()[0].rstrip(",")


def compare(args: argparse.Namespace, file: Path, depth: int) -> tuple[list[report.Speed], dict[str, float]]:
    """The speeds, and each program's peak memory at its most frugal setting."""
    packed = args.packed[args.files.index(file)] if args.packed else None
    ours = engines.gatefold(args.bin, args.threads, args.simd, packed)
    peers = [*engines.ik_llama_cpp(args.ik, args.threads), *engines.llama_cpp(args.llama, args.threads)]
    trials = {peer: peer.run(file, depth) for peer in peers}
    works = trials[peers[0]].speeds
    best = {work: max((trials[peer].speeds[work], index) for index, peer in enumerate(peers))[1] for work in works}
    rivals = [peers[index] for index in sorted(set(best.values()))]
    rounds, probes = [], []
    for _ in range(args.rounds):
        probes.append(json.loads(engines.execute(args.bin / "limits", args.threads)[0]))
        rounds.append({engine: engine.run(file, depth) for engine in (ours, *rivals)})
    limits = {name: max(probe[name] for probe in probes) for name in probes[0]}
    print(f"{file.name}, depth {depth}: limits {limits}; best {[rival.name for rival in rivals]}", file=sys.stderr)

    settings = {name: [trials[peer] for peer in peers if peer_of(peer) == name] for name in map(peer_of, peers)}
    roofline = Roofline(file)
    if packed:
        roofline.use_sizes_of(packed)
    speeds = [
        report.Speed(
            file=f"{packed.stem} against {file.stem}" if packed else file.stem,
            work=work,
            ours=[runs[ours].speeds[work] for runs in rounds],
            best=[max(runs[rival].speeds[work] for rival in rivals) for runs in rounds],
            best_name=peer_of(peers[best[work]]),
            trials={name: max(run.speeds[work] for run in runs) for name, runs in settings.items()},
            limit=None if args.simd and work.tokens > 1 else roofline.tokens_a_second(work, limits),
        )
        for work in works
    ]
    peaks = {name: min(run.megabytes for run in runs) for name, runs in settings.items()}
    return speeds, {ours.name: median(runs[ours].megabytes for runs in rounds), **peaks}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="GGUF files of a model that gatefold's programs take")
    parser.add_argument("--bin", type=Path, required=True, help="the folder of gatefold's bench, score and limits")
    parser.add_argument("--llama", type=Path, required=True, help="the folder of llama-bench and llama-perplexity")
    parser.add_argument("--ik", type=Path, required=True, help="the folder of ik's llama-bench and llama-sweep-bench")
    parser.add_argument("--packed", type=Path, nargs="+", default=[], help="what gatefold runs in place of each file")
    parser.add_argument("--calibrated", type=Path, nargs="+", default=[], help="further packed files for --kl-base")
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for the results")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=5, help="0 measures only the quality")
    parser.add_argument("--depth", type=int, default=4096, help="a multiple of 512; 0 skips the filled cache")
    parser.add_argument("--simd", help="forces one of gatefold's paths")
    parser.add_argument("--title", default="Tokens a second", help="of the chart")
    parser.add_argument("--kl-base", type=Path, help="llama-perplexity's --kl-divergence-base of the f32 model")
    parser.add_argument("--folder", type=Path, help="the model's Hugging Face folder, from which q8 to q3 are made")
    args = parser.parse_args()
    if (args.kl_base is None) != (args.folder is None):
        parser.error("--kl-base and --folder go together")
    if args.packed and len(args.packed) != len(args.files):
        parser.error("--packed needs one file for each GGUF file")
    if args.depth < 0 or args.depth % engines.PREFILL != 0:
        parser.error(f"--depth must be a multiple of {engines.PREFILL}")
    files = (*args.files, *args.packed, *args.calibrated)
    for path in (*files, args.bin / "bench", args.bin / "limits", args.llama, args.ik, args.kl_base, args.folder):
        if path is not None and not path.exists():
            parser.error(f"{path} does not exist")
    return args


def main() -> None:
    args = parse()
    args.out.mkdir(parents=True, exist_ok=True)
    text = ""
    if args.rounds > 0:
        speeds, peaks = [], {}
        for file in args.files:
            found, peaks[file.stem] = compare(args, file, 0)
            speeds += found + (compare(args, file, args.depth)[0] if args.depth else [])
        text += report.speed_table(speeds) + report.memory_table(peaks)
        report.draw(speeds, args.title, args.out / "comparison.svg")
    if args.kl_base:
        theirs = [divergence.of_llama_cpp(args.llama, file, args.kl_base, args.threads) for file in args.files]
        ours = divergence.of_gatefold(args.bin, args.folder, args.calibrated, args.kl_base)
        text += report.quality_table([*ours, *theirs])
    (args.out / "comparison.md").write_text(text, encoding="utf-8")
    print(text, end="")


if __name__ == "__main__":
    main()
