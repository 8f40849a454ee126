"""The most tokens a second that a machine's limits allow for a GGUF file."""

import json
from pathlib import Path

from engines import DECODE, Work
from gguf import GGUFReader


class Roofline:
    def __init__(self, file: Path) -> None:
        reader = GGUFReader(file)
        family = reader.fields["general.architecture"].contents()

        def number(key: str, default: int = 1) -> int:
            field = reader.fields.get(f"{family}.{key}")
            return default if field is None else int(field.contents())

        tensors = {tensor.name: tensor for tensor in reader.tensors}
        embedding = tensors.pop("token_embd.weight")
        head = tensors.pop("output.weight", embedding)
        used = number("expert_used_count") / number("expert_count")
        shares = [(tensor, used if "_exps" in name else 1) for name, tensor in tensors.items()]
        layers_bytes = sum(share * int(tensor.n_bytes) for tensor, share in shares)
        self.read_bytes = layers_bytes + int(head.n_bytes)
        bits = 8 * layers_bytes / sum(share * int(tensor.n_elements) for tensor, share in shares)
        self.peak = "32" if bits > 24 else "16" if bits > 12 else "8" if bits > 7 else "4"

        # Every engine runs the last FFN for a prefill's last token alone.
        last_ffn = f"blk.{number('block_count') - 1}.ffn_"
        busy = [(tensor, share) for tensor, share in shares if not tensor.name.startswith(last_ffn)]
        self.weights = sum(share * int(tensor.n_elements) for tensor, share in busy)
        self.all_bytes = self.read_bytes + sum((1 - share) * int(tensor.n_bytes) for tensor, share in busy)

        heads = number("attention.head_count")
        channels = number("block_count") * number("attention.key_length", number("embedding_length") // heads)
        self.cache_bytes = 2 * 2 * channels * number("attention.head_count_kv", heads)  # f16 keys and values
        self.attention_operations = 2 * 2 * channels * heads
        self.used = used

    def use_sizes_of(self, packed: Path) -> None:
        """For the same model in one of gatefold's own formats."""
        with packed.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(24)[16:], "little")))
        sizes = {name: entry["bytes"] for name, entry in header["parameters"].items()}
        if "head.weight" in sizes:
            del sizes["embedding.weight"]
        experts = sum(size for name, size in sizes.items() if ".experts." in name)
        read_bytes = sum(sizes.values()) - (1 - self.used) * experts
        self.all_bytes *= read_bytes / self.read_bytes
        self.read_bytes = read_bytes
        self.peak = "4"  # without VNNI, they all sum in 16 bits

    def tokens_a_second(self, work: Work, limits: dict[str, float]) -> float:
        """Decoding is bound by reading. A prefill is bound by that or by arithmetic; it counts every expert as read."""
        if work.tokens == 1:
            return 1e9 * limits["read"] / (self.read_bytes + self.cache_bytes * (work.depth + DECODE / 2))
        attention = self.attention_operations * (work.depth + work.tokens / 2) / limits["32"]
        return 1e9 / max(
            2 * self.weights / limits[self.peak] + attention, self.all_bytes / work.tokens / limits["read"]
        )
