"""Write what tokenizers and transformers, in f32, give on a real model, for check_models.py.

Needs torch and transformers 5. Usage: make_references.py NAME FOLDER
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)

TEXT = (
    "今天天气真好，我们去公园散步吧。\n"
    "Emoji: 🙂👍🏽 and a family 👨\u200d👩\u200d👧, café, naïve; it's, WE'LL.\n"
    "template <int N>\nint sum(const int (&a)[N]) {\n\treturn a[0] + 0x1F;  // total\n}\n"
    "Digits: 7 42 1234567890 3.14159 -1e-9 ２０２４\n"
    "   three blanks,\u00a0a hard one,\u3000a wide one \r\n\n\n  end  "
)
PROMPT = "The history of the bicycle begins in the early nineteenth century, when"
QUERY = "When was the bicycle invented?"
NEW_TOKENS = 64
GPT2_PROMPT = ("Monday, Tuesday, Wednesday, Thursday,", 24)  # in prose, its large logits often nearly tie
QUESTIONS = {
    "t5": "translate English to German: The old house by the river is small, but it has a wonderful garden.",
    "flan-t5": "Answer step by step: Tom has three apples and buys two more. How many apples does he have?",
}
LINES = [*TEXT.replace("\r", "").split("\n"), "A man is eating food.", " ".join([PROMPT] * 30)]
OPTIONS = {"dtype": torch.float32, "attn_implementation": "eager", "use_kernels": False}


def samples_of(logits: torch.Tensor, new: list[int]) -> dict[str, Any]:
    """Return some logits of each row. The last rows but one gave the `new` tokens."""
    largest = logits.abs().max().item()
    best = logits[-len(new) - 1 : -1].topk(2)
    assert best.indices[:, 0].tolist() == new
    assert -best.values.diff().max() > 2e-4 * largest, "the tolerance allows another token; choose another prompt"

    vocabulary = logits.shape[1]
    samples = []
    for row, values in enumerate(logits):
        columns = [int(values.argmax()), int(values.argmin()), row * 7919 % vocabulary, vocabulary - 1]
        samples.append([[column, round(values[column].item(), 6)] for column in columns])
    return {"vocabulary": vocabulary, "greedy": new, "largest_logit": round(largest, 6), "logits": samples}


def of_decoder(folder: Path, tokenizer: Tokenizer) -> dict[str, Any]:
    model = AutoModelForCausalLM.from_pretrained(folder, **OPTIONS)
    text, count = GPT2_PROMPT if model.config.model_type == "gpt2" else (PROMPT, NEW_TOKENS)
    prompt = tokenizer.encode(text).ids
    ids = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=count)[0]
    new = ids[len(prompt) :].tolist()
    assert len(new) == count, "an end token came early; choose another prompt"
    return {"prompt": text, "prompt_ids": prompt} | samples_of(model(ids[None]).logits[0], new)


def of_encoder_decoder(folder: Path, tokenizer: Tokenizer, question: str) -> dict[str, Any]:
    model = AutoModelForSeq2SeqLM.from_pretrained(folder, **OPTIONS)
    source = torch.tensor([tokenizer.encode(question).ids])
    ids = model.generate(source, do_sample=False, max_new_tokens=NEW_TOKENS)
    start, *new = ids[0].tolist()
    given = {"prompt": question, "prompt_ids": source[0].tolist(), "start": start, "answer": tokenizer.decode(new)}
    return given | samples_of(model(source, decoder_input_ids=ids).logits[0], new)


def of_encoder(folder: Path, tokenizer: Tokenizer) -> dict[str, Any]:
    model = AutoModel.from_pretrained(folder, **OPTIONS)
    settings = folder / "sentence_bert_config.json"
    stated = json.loads(settings.read_bytes())["max_seq_length"] if settings.exists() else None
    tokenizer.enable_truncation(stated or AutoTokenizer.from_pretrained(folder).model_max_length)
    encoded = [tokenizer.encode(line) for line in LINES]
    means = torch.stack([model(torch.tensor([line.ids]))[0][0].mean(0) for line in encoded])
    rows = [[round(value, 5) for value in row] for row in torch.nn.functional.normalize(means).tolist()]
    return {"lines": LINES, "cut": sum(bool(line.overflowing) for line in encoded), "embeddings": rows}


def of_cross_encoder(folder: Path) -> dict[str, Any]:
    model = AutoModelForSequenceClassification.from_pretrained(folder, **OPTIONS)
    lines = [*LINES, " ".join([PROMPT] * 50)]
    pairs = AutoTokenizer.from_pretrained(folder)(
        [QUERY] * len(lines), lines, padding=True, truncation=True, return_tensors="pt"
    )
    return {
        "query": QUERY,
        "lines": lines,
        "scores": [round(score, 6) for score in model(**pairs).logits[:, 0].tolist()],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="as download-model.cmake knows it")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    tokenizer = Tokenizer.from_file(str(args.folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    values = {"text": TEXT, "text_ids": tokenizer.encode(TEXT).ids}
    if args.name in QUESTIONS:
        values |= of_encoder_decoder(args.folder, tokenizer, QUESTIONS[args.name])
    elif args.name == "ms-marco":
        values |= of_cross_encoder(args.folder)
    elif AutoConfig.from_pretrained(args.folder).model_type.endswith(("bert", "roberta")):
        values |= of_encoder(args.folder, tokenizer)
    else:
        values |= of_decoder(args.folder, tokenizer)
    lines = ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in values.items())
    Path(__file__).with_name(f"{args.name}.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
