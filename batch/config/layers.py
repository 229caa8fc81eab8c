"""Options from flags and from a job file, merged in order of precedence."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from batch.config.options import Options, as_flag, validated
from batch.core.errors import Refused
from batch.core.text import read_text

Layer = dict[str, Any]

# Two ways to say one thing: a higher layer that uses either replaces both.
_ALTERNATIVES = (("csv_path", "glob"), ("instruction", "instruction_file"), ("output_schema", "fields"))
_NEVER_EMPTY = (
    *("where", "id_column", "fail_if", "output_csv_path", "output_schema", "summarize", "base_url", "workspace"),
    *("checkout", "fetch", "setup", "prepare", "check", "glob", "reveal", "api_key_env"),
)
STDIN = Path("-")


def read_toml(path: Path, what: str) -> dict[str, Any]:
    import tomlkit
    from tomlkit.exceptions import TOMLKitError

    try:
        return tomlkit.parse(read_text(path, what)).unwrap()
    except TOMLKitError as error:
        raise Refused(f"The {what} {path} is not valid TOML: {error}. Mend that line.") from None


def layer(values: Mapping[str, Any], folder: Path, source: str | None) -> Layer:
    """Checked values, with paths made absolute from `folder`."""
    # Most often an unset shell variable, which must not quietly turn a filter, a gate or a check off.
    if empty := [key for key in _NEVER_EMPTY if _is_empty(values.get(key))]:
        raise Refused(f"{f'{source}: {empty[0]}' if source else as_flag(empty[0])} is empty. Give a value, or drop it.")
    checked = validated(values, source)
    for one, other in _ALTERNATIVES:
        if checked.get(one) and checked.get(other):
            raise Refused(f"{source + ': ' if source else ''}{one} and {other} are both given. Keep one of them.")
    if checked.get("yolo") and checked.setdefault("sandbox_mode", "danger-full-access") != "danger-full-access":
        raise Refused("--yolo turns the sandbox off, and --sandbox asks for one. Give one of them.")
    schema = checked.get("output_schema")
    if isinstance(schema, str) and not schema.lstrip().startswith(("{", "[")):
        checked["output_schema"] = Path(schema)
    anchored = {key: _anchored(value, folder) for key, value in checked.items()}
    if (table := checked.get("csv_path", STDIN)) != STDIN:  # A link keeps its own name, which the output takes.
        anchored["csv_path"] = _anchored(table.parent, folder) / table.name
    return anchored


def job_file_layer(path: Path) -> Layer:
    return layer({"workspace": ".", **read_toml(path, "job file")}, path.parent, str(path))


def merge(*lowest_first: Layer) -> Options:
    merged: Layer = {}
    for values in lowest_first:
        for keys in _ALTERNATIVES:
            if any(values.get(key) for key in keys):
                merged = {key: value for key, value in merged.items() if key not in keys}
        merged |= values
        if values.get("sandbox_mode", "danger-full-access") != "danger-full-access":
            merged.pop("yolo", None)
    return Options.model_construct(**merged)


def _is_empty(value: Any) -> bool:
    return "" in value if isinstance(value, list | tuple) else value == ""


def _anchored(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_anchored(each, folder) for each in value]
    if isinstance(value, Path) and value != STDIN:
        return Path(os.path.realpath(folder / os.path.expanduser(value)))
    return value
