"""Codex's rules about commands, and what they say of a shell line."""

import ast
import os
import re
import shlex
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field

from batch.config.keys import Keys, checked
from batch.config.options import Words
from batch.core.errors import Refused
from batch.core.text import read_text

Decision = Literal["allow", "prompt", "forbidden"]

_OPERATORS = "();<>|&`\n"
_RUN_SCRIPTS = {"sh", "bash", "zsh", "dash", "ksh", "fish", "eval", "su", "watch", "trap"}
_RUN_ARGUMENTS = re.compile(
    r"env|sudo|doas|xargs|find|timeout|time|nohup|nice|setsid|stdbuf|command|builtin|exec|busybox"
    r"|if|then|elif|else|while|until|do|!|\{|\w+=.*",
    re.DOTALL,
)
_DEEPEST = 8


@dataclass(frozen=True)
class Rule:
    pattern: Sequence[Sequence[str]]  # For each word, its alternatives.
    decision: Decision
    justification: str
    source: Path
    required: bool = False  # From requirements.toml, so that no flag gets around it.

    def begins(self, words: Sequence[str]) -> bool:
        return len(words) >= len(self.pattern) and all(
            word in any_of for word, any_of in zip(words, self.pattern, strict=False)
        )


class _Call(Keys):
    pattern: list[Words] = Field(min_length=1)
    decision: Decision = "allow"
    justification: str = ""


def read_rules(path: Path, notices: list[str]) -> list[Rule]:
    text = read_text(path, "rule file")
    try:
        return list(_parse(text, path))
    except Refused as error:
        if re.search("prompt|forbidden", text):
            raise
        notices.append(f"Ignored a rule file that only allows commands. {error}")
        return []


def restrictions(rules: Sequence[Rule], line: str) -> list[Rule]:
    """The `prompt` and `forbidden` rules that any command in the line meets."""
    strict = [rule for rule in rules if rule.decision != "allow"]
    longest = max((len(rule.pattern) for rule in strict), default=0)
    heads = {tuple(words[at : at + longest]) for words, starts in _commands(line) for at in starts} if strict else set()
    heads |= {(os.path.basename(head[0]), *head[1:]) for head in heads}
    return [rule for rule in strict if any(map(rule.begins, heads))]


def _parse(text: str, path: Path) -> Iterator[Rule]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Of escapes such as \d.
            statements = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise Refused(
            f"The rule file {path} cannot be read: {error}. Mend that line.".replace("<unknown>, ", "")
        ) from None
    for statement in statements:
        place = f"{path}, line {statement.lineno}"
        unread = Refused(
            f"{place}: only calls such as prefix_rule(pattern = [...]) with plain values are read. Write it so."
        )
        match statement:
            case ast.Expr(ast.Call(ast.Name("prefix_rule"), arguments, keywords)):
                nodes = dict(zip(("pattern", "decision"), arguments, strict=False)) | {
                    str(k.arg): k.value for k in keywords
                }
                if unknown := nodes.keys() - {*_Call.model_fields, "match", "not_match"}:
                    raise Refused(f"{place}: prefix_rule takes no {min(unknown)}. Check its spelling.")
                try:
                    call = checked(_Call, {key: ast.literal_eval(node) for key, node in nodes.items()}, place)
                except (ValueError, TypeError):
                    raise unread from None
                yield Rule(call.pattern, call.decision, call.justification, path)
            case ast.Expr(ast.Call(ast.Name("host_executable" | "network_rule")) | ast.Constant()):
                pass
            case _:
                raise unread


def _commands(line: str, depth: int = 0) -> Iterator[tuple[list[str], range]]:
    """Each run of words, and where in it a command may start. In doubt, it finds too many."""
    for words in _runs(line.replace("\\\n", "")):
        starts = range(len(words) if _RUN_ARGUMENTS.fullmatch(os.path.basename(words[0])) or "=" in words[0] else 1)
        yield words, starts
        scripts = [word for word in words if "$(" in word or "`" in word]
        runner = next((at for at in starts if os.path.basename(words[at]) in _RUN_SCRIPTS), None)
        if runner is not None:
            scripts += [*words[runner + 1 :], " ".join(words[runner + 1 :])]
        for script in set(scripts) if depth < _DEEPEST else ():
            yield from _commands(script, depth + 1)


def _runs(line: str) -> Iterator[list[str]]:
    tokens: list[str] = []
    with suppress(ValueError):
        tokens = _tokens(line)
    if not tokens or "#" in line or "<<" in line:  # In a comment or a here-document, a quote opens nothing.
        tokens += ["\n", *_tokens(re.sub(r"""['"\\]""", "", line))]
    words: list[str] = []
    for token in [*tokens, "\n"]:
        if not token or token.strip(_OPERATORS):
            words.append(token)
        elif words:
            yield words
            words = []


def _tokens(line: str) -> list[str]:
    # A redirection may stand anywhere in a command, and is no part of it.
    line = re.sub(r"(?<!\S)\d*(?:[<>]&|&?>>?|<)\s*[\w./-]+", " ", line)
    lexer = shlex.shlex(line, posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    return list(lexer)
