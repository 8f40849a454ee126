"""Fits the linear predictor and trains the routing path predictor, and prints their recall on held-out traces.

It needs torch, safetensors and xxhash.
"""

import argparse
import math
import shutil
import sys
import tempfile
from pathlib import Path

import checksum
import linear
import routing_path
from safetensors.torch import save
from torch import Tensor
from traces import Trace, TraceError


def write(path: Path, kind: str, routers: str, tensors: dict[str, Tensor]) -> None:
    """The file appears whole or not at all. One that is replaced keeps its permissions, and a link stays one."""
    metadata = {"gatefold_predictor": "2", "kind": kind, "routers": routers, **checksum.BLANK}
    target = path.resolve()
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        part = Path(folder) / "part"
        part.write_bytes(save({name: tensor.contiguous() for name, tensor in tensors.items()}, metadata))
        checksum.fill_in(part)
        if target.exists():
            shutil.copymode(target, part)
        part.replace(target)
    print(f"{path}: {path.stat().st_size / 1e6:.1f} MB")


def make_linear(training: list[Trace], tests: list[Trace], reach: int, out: Path) -> None:
    tensors = linear.fit(training, reach)
    write(out, "linear", training[0].routers, tensors)
    for test in tests:
        if len(test["states"]) == 0:
            print(f"{test.path.name}: has no states to test on")
            continue
        for ahead in range(1, min(reach + 1, len(test["gates"]))):
            own, fitted = linear.recalls(tensors, test, ahead)
            print(f"{test.path.name}: {ahead} ahead: own gates {own:.1%}, fitted {fitted:.1%}", flush=True)


def make_path(training: list[Trace], tests: list[Trace], minutes: float, seed: int, out: Path) -> None:
    model = routing_path.train(training, minutes * 60, seed)
    write(out, "path", training[0].routers, {name: tensor.bfloat16() for name, tensor in model.state_dict().items()})
    for test in tests:
        for batch in (4, 16):
            each, union = routing_path.recalls(model, test, batch)
            print(f"{test.path.name}: path {each:.1%}, of the union of {batch} tokens {union:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=Path, nargs="+", required=True, help="traces to learn from")
    parser.add_argument("--test", type=Path, nargs="+", default=[], help="traces of other texts")
    parser.add_argument("--linear", type=Path, help="the file to write the linear predictor to")
    parser.add_argument("--path", type=Path, help="the file to write the routing path predictor to")
    parser.add_argument(
        "--reach", type=int, default=4, choices=range(1, 5), help="layers that the linear one looks ahead"
    )
    parser.add_argument("--minutes", type=float, default=3, help="the time that the path predictor trains for")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    outputs = [path for path in (given.linear, given.path) if path]
    if not outputs:
        parser.error("give --linear, --path or both")
    if not 0 < given.minutes < math.inf:
        parser.error("--minutes must be above 0")
    for out in outputs:
        if sum(out.resolve() == path.resolve() for path in (*outputs, *given.train, *given.test)) > 1:
            parser.error(f"{out} is named twice, and would be overwritten")
        if not out.parent.is_dir() or out.is_dir():
            parser.error(f"{out} is not a file in a folder that exists")
    try:
        training, tests = ([Trace.read(path) for path in paths] for paths in (given.train, given.test))
        for trace in training + tests:
            if trace.routers != training[0].routers:
                raise TraceError(f"{trace.path}: is of another model than {training[0].path}")
        if given.linear:
            make_linear(training, tests, given.reach, given.linear)
        if given.path:
            make_path(training, tests, given.minutes, given.seed, given.path)
    except (TraceError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
