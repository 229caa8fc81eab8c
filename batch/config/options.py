"""Every job option, declared once. Flags, job files, Python arguments and the reference follow from this model."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from batch.core.errors import Refused, suggest

INPUT, TASK, OUTPUT, LIMITS = "Input", "Task", "Output", "Limits"
MODEL, WORKERS, AROUND, AGAIN = "Model", "Workers", "Around each row", "Running again"
CODEX = "Codex's files"

SandboxMode = Literal["read-only", "workspace-write", "danger-full-access"]
WireName = Literal["responses", "chat"]
ToolSet = Literal["none", "files", "all"]
MODES, TOOL_SETS = get_args(SandboxMode), get_args(ToolSet)  # Narrowest first.
_HUGE = 10**12


@dataclass(frozen=True)
class Flag:
    group: str
    metavar: str
    names: tuple[str, ...]


def option(default: Any, group: str, metavar: str, help: str, *names: str, **limits: Any) -> Any:
    field = Field(default, description=help, **limits)
    field.metadata.append(Flag(group, metavar, names))
    return field


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | int | Path) else value


Words = Annotated[list[str], BeforeValidator(_as_list, json_schema_input_type=list[str] | str)]
Paths = Annotated[list[Path], BeforeValidator(_as_list, json_schema_input_type=list[Path] | Path)]


class Options(BaseModel):
    """A spawn-agents job."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    csv_path: Path | None = option(None, INPUT, "", "The input: CSV, TSV, JSON, JSON Lines, Parquet or xlsx.")
    glob: Words = option(
        [], INPUT, "PATTERN", "In place of a table: one row a file that matches any of these, column `path`."
    )
    id_column: str | None = option(None, INPUT, "COLUMN", "The column that names each row.")
    where: Words = option([], INPUT, "SQL", "Run only the rows that meet all of these conditions.")
    only: Words = option([], INPUT, "ID", "Run only these item ids.")
    limit: int | None = option(None, INPUT, "N", "Run only the first N selected rows.", ge=0, le=_HUGE)
    allow_empty: bool = option(False, INPUT, "", "Count an input or a selection with no rows as success.")
    encoding: str | None = option(None, INPUT, "NAME", "The input's encoding, if it is detected wrongly.")
    delimiter: str | None = option(None, INPUT, "CHAR", "The input's separator, if it is ambiguous.")
    skip_rows: int | None = option(None, INPUT, "N", "Lines above the input's header.", ge=0, le=_HUGE)

    instruction: str | None = option(None, TASK, "TEXT", "The task, with {column} placeholders.", "-i", "--instruction")
    instruction_file: Path | None = option(None, TASK, "FILE", "A file that holds the task.")
    fields: Words = option(
        [], TASK, "SPEC", "A result field: name, name:int, :float, :bool, :list, :list(a,b:int), name:a|b|c.", "--field"
    )
    output_schema: dict[str, Any] | str | Path | None = option(
        None, TASK, "SCHEMA", "The result's JSON Schema: a file or inline JSON.", "-s", "--output-schema"
    )
    dry_run: bool = option(False, TASK, "", "Check everything, show the first prompts and a cost estimate.")

    output_csv_path: Path | None = option(
        None, OUTPUT, "FILE", "The table: .csv, .tsv, .jsonl, .parquet or .xlsx.", "-o", "--output"
    )
    export: Paths = option([], OUTPUT, "FILE", "Another file to write: any table format, .html, .md or .xml (JUnit).")
    fail_if: Words = option([], OUTPUT, "SQL", "Exit with 1 if a completed row meets any of these conditions.")
    summarize: str | None = option(None, OUTPUT, "TEXT", "What a parent agent should write in OUTPUT.summary.md.")
    escape_formulas: bool = option(True, OUTPUT, "", "Escape CSV and TSV cells that a spreadsheet would run.")
    force: bool = option(False, OUTPUT, "", "Replace an output that this job did not write, or that was edited.")

    max_concurrency: int = option(
        6, LIMITS, "N", "Agents at work at once.", "-j", "--max-concurrency", "--max-workers", ge=1
    )
    max_runtime_seconds: float = option(1800, LIMITS, "SECONDS", "Working time for each row.", gt=0)
    max_turns: int = option(100, LIMITS, "N", "Model turns for each row.", ge=1)
    retries: int = option(0, LIMITS, "N", "Fresh attempts at a failed row.", ge=0)
    max_failures: int | str | None = option(None, LIMITS, "N|N%", "Stop after this many failed rows.")
    max_cost: float | None = option(None, LIMITS, "USD", "This run's budget in dollars.", gt=0)
    max_tokens: int | None = option(None, LIMITS, "N", "This run's budget in tokens.", ge=1)
    requests_per_minute: float | None = option(None, LIMITS, "N", "Your own ceiling on requests.", gt=0)
    tokens_per_minute: float | None = option(None, LIMITS, "N", "Your own ceiling on tokens.", gt=0)

    model: str = option("gpt-6.2-sol", MODEL, "NAME", "The model. `local` needs no key.", "-m", "--model", min_length=1)
    model_reasoning_effort: str | None = option(None, MODEL, "LEVEL", "Reasoning effort, such as low.", "--effort")
    base_url: str | None = option(None, MODEL, "URL", "The server. Otherwise OPENAI_BASE_URL, or OpenAI.")
    api_key_env: str | None = option(
        None, MODEL, "NAME", "The variable that holds the key. Otherwise the provider's, or OPENAI_API_KEY."
    )
    wire_api: WireName | None = option(None, MODEL, "API", "responses (the default for OpenAI and Azure) or chat.")
    service_tier: str | None = option(None, MODEL, "TIER", "`flex` halves the price of overnight jobs.")
    price: str | tuple[float, float] | None = option(
        None, MODEL, "IN,OUT", "Dollars a million tokens, for a model that the price table lacks."
    )

    workspace: Path = option(Path(), WORKERS, "DIR", "The folder that workers see.", "-C", "--workspace")
    agent: str = option("default", WORKERS, "ROLE", "A role, {column} for one a row, or auto.", "-a", "--agent")
    tools: ToolSet = option("all", WORKERS, "SET", "none, files (no commands) or all.")
    sandbox_mode: SandboxMode = option(
        "read-only", WORKERS, "MODE", "read-only, workspace-write or danger-full-access.", "--sandbox"
    )
    yolo: bool = option(False, WORKERS, "", "No sandbox, and nothing is asked.")
    network_access: bool = option(False, WORKERS, "", "Let sandboxed commands use the network.")
    apply: bool = option(True, WORKERS, "", "Apply edits to the workspace. If not, they are kept as patches.")
    allow: Words = option([], WORKERS, "PREFIX", "A command approved in advance, such as 'gh pr view'.")
    reveal: Paths = option([], WORKERS, "PATH", "A file or folder that workers may read, though it is out of sight.")
    mcp: Words = option([], WORKERS, "SERVER", "A configured MCP server to give workers, beyond the role's own.")
    on_approval: Literal["ask", "fail", "abort", "deny"] | None = option(
        None, WORKERS, "POLICY", "ask (the default on a terminal), fail (elsewhere), abort or deny."
    )
    approval_timeout: float = option(600, WORKERS, "SECONDS", "How long `ask` waits before the row fails.", gt=0)
    cluster: str | None = option(None, WORKERS, "ADDRESS", "A Dask scheduler, on whose nodes commands run.")

    checkout: str | None = option(None, AROUND, "REVISION", "The git revision that each row works on.")
    fetch: str | None = option(None, AROUND, "REMOTE", "Fetch that revision from this remote first.")
    setup: str | None = option(None, AROUND, "COMMAND", "A trusted command whose output goes to the worker.")
    prepare: str | None = option(None, AROUND, "COMMAND", "Readies the row's private copy: sandboxed, with network.")
    check: Words = option(
        [], AROUND, "COMMAND", "Each must pass, in order and in the sandbox, before a report is accepted."
    )

    fresh: bool = option(False, AGAIN, "", "Run every selected row again.")
    keep_stale: bool = option(False, AGAIN, "", "Keep completed rows although what they were given has changed.")
    max_age: str | None = option(None, AGAIN, "AGE", "Reuse no result that is older than this: 0, 90m, 12h, 7d.")

    profile: str | None = option(None, CODEX, "NAME", "A profile of your Codex configuration.", "-p", "--profile")
    trust: bool = option(False, CODEX, "", "Let the project start MCP servers, allow commands and widen the sandbox.")
    project_config: bool = option(True, CODEX, "", "Read the project's configuration, roles, AGENTS.md and skills.")

    @field_validator("max_failures")
    @classmethod
    def _count_or_share(cls, value: int | str | None) -> int | str | None:
        if value is not None and not re.fullmatch(r"[1-9]\d*|(?=.*[1-9])(100|\d\d?(\.\d+)?) ?%", str(value)):
            raise ValueError("give a number of rows from 1, such as 5, or a share, such as 20%")
        return value

    @field_validator("max_age")
    @classmethod
    def _an_age(cls, value: str | None) -> str | None:
        if value is not None:
            seconds_in(value)
        return value

    @field_validator("price")
    @classmethod
    def _two_rates(cls, value: str | tuple[float, float] | None) -> tuple[float, float] | None:
        if value is None:
            return None
        text = value if isinstance(value, str) else "{:f},{:f}".format(*value)
        if not (rates := re.fullmatch(r" *\$?(\d*\.?\d+) *, *\$?(\d*\.?\d+) *", text)):
            raise ValueError("give dollars a million input and output tokens, such as 2,10")
        return float(rates[1]), float(rates[2])


def seconds_in(age: str) -> float:
    if not (match := re.fullmatch(r"(\d*\.?\d+) ?([smhdw])|0", age.strip().lower())):
        raise ValueError("give 0, or a number and one of s, m, h, d and w, such as 90m or 7d")
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}[match[2]] if match[1] else 0


def flag_of(key: str) -> Flag:
    flag = next(each for each in Options.model_fields[key].metadata if isinstance(each, Flag))
    return Flag(flag.group, flag.metavar, flag.names or ("--" + key.replace("_", "-"),))


def as_flag(key: str) -> str:
    return next(name for name in flag_of(key).names if name.startswith("--"))


def validated(values: Mapping[str, Any], source: str | None) -> dict[str, Any]:
    """One layer of options, checked. `source` names it in errors; None is the command line."""
    given = {key: value for key, value in values.items() if value is not None}
    if "max_workers" in given:
        given.setdefault("max_concurrency", given.pop("max_workers"))
    try:
        options = Options.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            by_flag = {as_flag(known)[2:].replace("-", "_"): known for known in Options.model_fields}
            hint = suggest(by_flag.get(key, key), Options.model_fields) or " See docs/reference/options.md."
            raise Refused(f"{source}: unknown key {key!r}.{hint}") from None
        place = f"{source}: {key}" if source else as_flag(key)
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise Refused(f"{place} cannot be {given[key]!r}: {reason}.") from None
    return {key: getattr(options, key) for key in given}
