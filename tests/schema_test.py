"""Has `generate` answer under JSON Schemas, and gives every finished answer to the validator of the package jsonschema.

By default the model is a tiny one with random weights, which strays into every corner that the filter leaves open.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jsonschema

FIXTURES = Path(__file__).parent / "fixtures"
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": "In full"},
        "age": {"type": "integer"},
        "height": {"type": ["number", "null"]},
        "mood": {"enum": ["calm", "calmer", 'très "gai"', 1, 1.5, None, [True]]},
        "awake": {"type": "boolean"},
    },
    "required": ["name", "mood"],
    "additionalProperties": False,
}
SCHEMAS: list[dict[str, Any]] = [
    PERSON,
    {"type": "object", "properties": {"people": {"type": "array", "items": PERSON}}, "required": ["people", "extra"]},
    {"type": "array", "items": {"type": "array", "items": {"type": ["integer", "boolean"]}}},
    {"type": "object", "additionalProperties": {"type": "number"}},
    {"type": "integer", "enum": [1, 10, 2.5, "1", True]},
    {"type": "string"},
    {"type": "number"},
    {},
]


def refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def finished_answers(command: list[str], schema: dict[str, Any], file: Path, seeds: int) -> int:
    """Raises an exception unless each is valid."""
    file.write_text(json.dumps(schema), encoding="utf-8")
    finished = 0
    for seed in range(seeds):
        flags = ["--json-schema", str(file), "--seed", str(seed), "--prompt", f"Answer in JSON that fits {schema}"]
        result = subprocess.run([*command, *flags], capture_output=True, check=False)
        if b"cut short" in result.stderr:
            continue
        if result.returncode != 0:
            raise RuntimeError(result.stderr.decode())
        jsonschema.validate(json.loads(result.stdout.decode(), parse_constant=refuse_constant), schema)
        finished += 1
    return finished


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("generate", help="the path of the program")
    parser.add_argument("--model", help="a real chat model")
    parser.add_argument("--seeds", type=int, default=25, help="answers for each schema")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if arguments.model:
            flags = ["--model", arguments.model, "--chat", "--weights", "q8", "--temperature", "0.7"]
        else:
            shutil.copytree(FIXTURES / "checkpoints/granitemoe", scratch, dirs_exist_ok=True)
            shutil.copy(FIXTURES / "tokenizers/byte_level/tokenizer.json", scratch)
            (scratch / "generation_config.json").write_text('{"eos_token_id": 2}', encoding="utf-8")
            flags = ["--model", name, "--temperature", "3", "--max-tokens", "1500"]
        command = [arguments.generate, "--threads", "1", *flags]
        counts = [finished_answers(command, schema, scratch / "schema.json", arguments.seeds) for schema in SCHEMAS]
    print(f"valid answers for each schema, of {arguments.seeds} tries: {counts}")
    return 0 if all(counts) else 1


if __name__ == "__main__":
    sys.exit(main())
