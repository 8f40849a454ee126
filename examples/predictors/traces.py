"""Reads the traces that gatefold records."""

from dataclasses import dataclass
from pathlib import Path

import checksum
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor


class TraceError(Exception):
    """Says in one line why a trace cannot be used."""


@dataclass
class Trace:
    """docs/streaming.md describes each tensor."""

    path: Path
    routers: str
    tensors: dict[str, Tensor]

    @classmethod
    def read(cls, path: Path) -> "Trace":
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                version = metadata.get("gatefold_trace")
                if version not in ("1", "2"):
                    raise TraceError(f"{path}: is not a trace of version 1 or 2")
                if version == "2" and not checksum.matches(path):
                    raise TraceError(f"{path}: is damaged: it differs from its checksum")
                names = file.keys()
                return cls(path, metadata["routers"], {name: file.get_tensor(name) for name in names})
        except (OSError, SafetensorError) as error:
            raise TraceError(f"{path}: cannot be read: {error}") from error

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[name]

    def scores_of(self, logits: Tensor, layer: int) -> Tensor:
        """What the router of that layer would choose from."""
        bias = self["selection_biases"][layer]
        return logits.sigmoid() + bias if bias.numel() else logits


def chosen(scores: Tensor, top_k: int) -> Tensor:
    """Marks the highest scores along the last axis."""
    return torch.zeros_like(scores, dtype=torch.bool).scatter_(-1, scores.topk(top_k).indices, True)


def recall(scores: Tensor, experts: Tensor) -> float:
    """The share of `experts` (..., k) that are among the k highest `scores`."""
    return float(chosen(scores, experts.shape[-1]).gather(-1, experts.long()).float().mean())
