"""Write what tokenizers and transformers, in f32, give on a real model, for check_models.py.

Needs torch and transformers 5. Usage: make_references.py FOLDER [FOLDER ...]
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

TEXT = (
    "今天天气真好，我们去公园散步吧。\n"
    "Emoji: 🙂👍🏽 and a family 👨\u200d👩\u200d👧, café, naïve; it's, WE'LL.\n"
    "template <int N>\nint sum(const int (&a)[N]) {\n\treturn a[0] + 0x1F;  // total\n}\n"
    "Digits: 7 42 1234567890 3.14159 -1e-9 ２０２４\n"
    "   three blanks,\u00a0a hard one,\u3000a wide one \r\n\n\n  end  "
)
PROMPT = "The history of the bicycle begins in the early nineteenth century, when"
NEW_TOKENS = 64
NAMES = {"granitemoe": "granite", "llama": "smollm2"}


def reference(folder: Path) -> tuple[str, dict[str, Any]]:
    """Return the model's short name and its reference."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    prompt = tokenizer.encode(PROMPT).ids
    ids = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=NEW_TOKENS)[0]
    new = ids[len(prompt) :].tolist()
    assert len(new) == NEW_TOKENS, "an end token came early; choose another prompt"

    logits = model(ids[None]).logits[0]
    largest = logits.abs().max().item()
    best = logits[len(prompt) - 1 : -1].topk(2)
    assert best.indices[:, 0].tolist() == new
    assert -best.values.diff().max() > 2e-4 * largest, "the tolerance allows another token; choose another prompt"

    vocabulary = logits.shape[1]
    samples = []
    for row, values in enumerate(logits):
        columns = [int(values.argmax()), int(values.argmin()), row * 7919 % vocabulary, vocabulary - 1]
        samples.append([[column, round(values[column].item(), 6)] for column in columns])
    return NAMES[model.config.model_type], {
        "model_type": model.config.model_type,
        "vocabulary": vocabulary,
        "text": TEXT,
        "text_ids": tokenizer.encode(TEXT).ids,
        "prompt": PROMPT,
        "prompt_ids": prompt,
        "greedy": new,
        "largest_logit": round(largest, 6),
        "logits": samples,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    torch.set_grad_enabled(False)
    for folder in parser.parse_args().folders:
        name, values = reference(folder)
        lines = ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in values.items())
        Path(__file__).with_name(f"{name}.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
