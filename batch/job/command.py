"""A command line with placeholders. It is split into words before it is filled, so a cell stays one argument."""

import os
import re
import shlex
from collections.abc import Sequence

from batch.core.errors import ErrorKind, Refused, RowFailed
from batch.job.programs import SHELLS, UNKNOWN, started_by
from batch.job.template import Template
from batch.table.columns import find_column

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_LONGEST_VARIABLE, _ALL_VARIABLES = 32_000, 100_000


class CommandTemplate:
    def __init__(self, text: str, columns: Sequence[str], flag: str) -> None:
        self._flag = flag
        names: list[str] = []

        def set_aside(match: re.Match[str]) -> str:
            if find_column(match[1], columns) is None:
                return match[0]
            names.append(match[0])  # A column's name may hold spaces and quotes.
            return f"\0{len(names) - 1}\0"

        text = re.sub(r"\{([^{}\n]+)\}", set_aside, text.strip())
        try:
            words = [re.sub("\0(\\d+)\0", lambda match: names[int(match[1])], word) for word in shlex.split(text)]
        except ValueError as error:
            raise Refused(f"{flag} cannot be split into words: {str(error).lower()}. Check its quotes.") from None
        if not words or re.search(r"[|&;<>\n]", _QUOTED.sub("", text)):
            raise Refused(
                f"{flag} takes one command, and runs it with no shell. For pipes or several commands, write "
                "sh -c '...' and refer to cells there as \"$ROW_NAME\"."
            )
        self._words = [Template(word, columns, flag) for word in words]
        self._scripts = {at + 1 for at, word in enumerate(words) if _starts_script(word, words[:at])}
        self.started = started_by([word.fill([UNKNOWN] * len(columns)) for word in self._words])

    def fill(self, cells: Sequence[str]) -> tuple[str, ...]:
        argv = tuple(word.fill(cells) for word in self._words)
        for at, (word, filled) in enumerate(zip(self._words, argv, strict=True)):
            problem = ""
            if "\0" in filled:
                problem = "holds a NUL character"
            elif filled.startswith("-") and not word.head.startswith("-"):
                problem = "would be taken for an option"
            elif at in self._scripts and filled != word.fill([shlex.quote(cell) if cell else "" for cell in cells]):
                problem = 'would be run by the shell; write "$ROW_NAME" in place of {name}'
            if problem:
                raise RowFailed(ErrorKind.SETUP_FAILED, f"in {self._flag}, a cell in {filled[:200]!r} {problem}")
        return argv


def row_variables(columns: Sequence[str], cells: Sequence[str]) -> dict[str, str]:
    variables, room = {}, _ALL_VARIABLES
    for column, cell in zip(columns, cells, strict=True):
        name = "ROW_" + re.sub(r"[^A-Z0-9]", "_", column.upper())
        if (
            "\0" not in cell
            and name not in variables
            and (size := len(f"{name}={cell} ".encode())) <= _LONGEST_VARIABLE
        ):
            if (room := room - size) < 0:
                break
            variables[name] = cell
    return variables


def plain_words(command: str) -> list[str] | None:
    """The words of a command in which a shell would do nothing but remove quotes."""
    bare = _QUOTED.sub(lambda match: "$" if match[0][0] == '"' and re.search("[$`]", match[0]) else "", command.strip())
    try:
        return None if re.search(r"[|&;<>()$`*?\[\]{}#!\n\r]|(^|\s)~", bare) else shlex.split(command)
    except ValueError:
        return None


def _starts_script(word: str, earlier: list[str]) -> bool:
    in_shell = any(re.fullmatch(SHELLS, os.path.basename(each)) for each in earlier)
    return in_shell and bool(re.fullmatch(r"-[a-z]*c[a-z]*", word))
