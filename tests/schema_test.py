"""Has `generate` answer under JSON Schemas, and gives every finished answer to the validator of the package jsonschema.

The schemas are pydantic's, zod's and some more, and each is also the argument of a tool in several syntaxes. The model
is a tiny one with random weights, which strays into every corner that the filter leaves open.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jsonschema

FIXTURES = Path(__file__).parent / "fixtures"
SHORT = {"type": "string", "maxLength": 4}
OTHERS: dict[str, Any] = {
    "enum": {"type": "integer", "enum": [1, 10, 2.5, "1", True]},
    "texts": {
        "type": "array",
        "items": {"enum": ["calm", "calmer", 'très "gai"', "1", 1.5, None, [True], {"a b": "c"}]},
    },
    "allOf": {"allOf": [{"type": ["integer", "string"], "minimum": 5, "minLength": 2}, {"maximum": 7, "maxLength": 3}]},
    "oneOf": {"oneOf": [{"type": "number", "exclusiveMaximum": 0}, {"type": "integer", "minimum": 0}, SHORT]},
    "classes": {"type": "string", "pattern": r"^(?=.*\d)(?!.*aa)[^\s\\]\W\D[\x00-\x1f\"é-\u4e00]\w{1,3}$"},
    "formats": {
        "prefixItems": [
            {"format": name, "maxLength": 24} for name in ("uri", "uri-reference", "hostname", "json-pointer")
        ],
        "minItems": 4,
        "items": False,
    },
}
# A text by which each syntax is told, for one of each notation.
SYNTAXES = ["<tool_call>", "<parameter=", "<arg_key>", "<|tool_call>", "List of tools: "]
# A random model never writes the mark that ends a string without quotes, so these have only short strings.
ARGUMENTS = ["Address", "Tree", "Owner", "Containers", "union", "shapes", "patterns", "texts", "allOf", "oneOf"]


def refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def validate(value: object, schema: dict[str, Any] | bool) -> None:
    jsonschema.validate(value, schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER)


def answers(command: list[str | Path]) -> list[dict[str, Any]]:
    result = subprocess.run(command, capture_output=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(result.stderr.decode())
    return [line for line in map(json.loads, result.stdout.splitlines()) if line["finish"] == "end_token"]


def valid_answers(command: list[str | Path], schema: dict[str, Any] | bool, scratch: Path) -> int:
    """Raises an exception unless each finished one is valid."""
    (scratch / "schema.json").write_text(json.dumps(schema), encoding="utf-8")
    finished = answers([*command, "--json-schema", scratch / "schema.json"])
    for line in finished:
        validate(json.loads(line["text"], parse_constant=refuse_constant), schema)
    return len(finished)


def valid_calls(command: list[str | Path], schemas: dict[str, Any], syntax: str, scratch: Path) -> int:
    moved = {
        name: json.loads(re.sub(r'"\$ref": "#', rf'"$ref": "#/properties/{name}', json.dumps(schemas[name])))
        for name in ARGUMENTS
    }
    parameters = {"type": "object", "properties": moved, "required": ARGUMENTS}
    (scratch / "tools.json").write_text(json.dumps([{"name": "f", "parameters": parameters}]), encoding="utf-8")
    template = f"{{# {syntax} #}}{{{{ tools | length if tools }}}}{{{{ messages[0].content }}}}"
    (scratch / "template").write_text(template, encoding="utf-8")
    flags: list[str | Path] = ["--chat", "--chat-template", scratch / "template", "--tools", scratch / "tools.json"]
    finished = answers([*command, *flags, "--tool-choice", "f"])
    for line in finished:
        if "malformed_calls" in line:
            raise RuntimeError(line["malformed_calls"])
        (call,) = line["calls"]
        validate(call["arguments"], parameters)
    return len(finished)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("generate", help="the path of the program")
    parser.add_argument("--answers", type=int, default=12, help="for each schema")
    arguments = parser.parse_args()
    schemas = dict(OTHERS)
    for writer in ("pydantic", "zod"):
        schemas |= json.loads((FIXTURES / f"schemas/{writer}.json").read_bytes())
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        shutil.copytree(FIXTURES / "checkpoints/granitemoe", scratch, dirs_exist_ok=True)
        shutil.copy(FIXTURES / "tokenizers/byte_level/tokenizer.json", scratch)
        (scratch / "generation_config.json").write_text('{"eos_token_id": 2}', encoding="utf-8")
        (scratch / "prompts").write_text("\n".join("#" * n for n in range(1, arguments.answers + 1)), encoding="utf-8")
        command = [arguments.generate, "--model", scratch, "--prompts", scratch / "prompts", "--threads", "1"]
        command += ["--temperature", "3", "--seed", "1", "--max-tokens", "1500", "--context", "2000"]
        counts = {name: valid_answers(command, schema, scratch) for name, schema in schemas.items()}
        counts |= {syntax: valid_calls(command, schemas, syntax, scratch) for syntax in SYNTAXES}
    print(f"valid answers, of {arguments.answers} tries: {counts}")
    return 0 if all(counts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
