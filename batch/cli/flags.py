"""Gives a command a flag for each job option."""

import inspect
from collections.abc import Callable, Collection, Sequence
from functools import wraps
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from batch.cli.help import COMMON
from batch.config.options import Options, as_flag, flag_of
from batch.core.errors import Refused

Command = Callable[..., None]
# A second one may be meant as more of the same, so it must not replace the first in silence.
_ONCE = ("instruction", "instruction_file", "summarize", "setup", "prepare")


def with_job_flags(
    keys: Collection[str] = Options.model_fields.keys(), common: Sequence[str] = ()
) -> Callable[[Command], Command]:
    """The command gets them as `**flags`: text for pydantic to check, or None where a flag was not given.

    Its help opens with the `common` ones, in that order.
    """

    def decorate(command: Command) -> Command:
        own = [each for each in inspect.signature(command).parameters.values() if each.kind is not each.VAR_KEYWORD]
        flags = [_parameter(key, COMMON) for key in common]
        flags += [_parameter(key, flag_of(key).group) for key in keys if key not in ("csv_path", *common)]

        @wraps(command)
        def with_flags(**given: Any) -> None:
            command(**given | {key: _only(key, given[key]) for key in _ONCE if given.get(key)})

        with_flags.__signature__ = inspect.Signature(own + flags)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {each.name: each.annotation for each in own + flags}
        return with_flags

    return decorate


def _only(key: str, values: list[str]) -> str:
    if values[1:]:
        how = "sh -c 'FIRST && SECOND'" if key in ("setup", "prepare") else "one text"
        raise Refused(f"{as_flag(key)} is given {len(values)} times, and a job has one. Join them as {how}.")
    return values[0]


def _parameter(key: str, topic: str) -> inspect.Parameter:
    field, flag = Options.model_fields[key], flag_of(key)
    names, kind = flag.names, Any
    if field.annotation is bool:
        kind = bool | None  # type: ignore[assignment]
        names = (f" /--no-{names[0][2:]}",) if field.default else names
    else:
        repeats = get_origin(field.annotation) is list or key in _ONCE
        kind = list[str] | None if repeats else str | None  # type: ignore[assignment]
    text = str(field.description)
    if field.default is True:
        text = f"Do not {text[0].lower()}{text[1:]}"
    shown = field.annotation is not bool and isinstance(field.default, int | float | str)
    option = typer.Option(
        *names,
        help=f"{text} Default: {field.default}." if shown else text,
        metavar=flag.metavar or None,
        rich_help_panel=topic,
        show_default=False,
        autocompletion=(lambda: choices) if (choices := _choices(field.annotation)) else None,
    )
    return inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in _choices(part)]
