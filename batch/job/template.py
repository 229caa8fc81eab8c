"""Text with {column} placeholders."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

from batch.table.columns import find_column, no_such_column

_BRACES = re.compile(r"\{\{([^{}\n]+)\}\}|\{([^{}\n]+)\}")
# What someone could have meant as a column. Anything else in braces is JSON, code or a regex count.
_NAME = re.compile(r" *[^\W\d][\w .\-/#]*")


class Template:
    def __init__(self, text: str, columns: Sequence[str], what: str = "the instruction") -> None:
        self._parts: list[str | int] = []
        literal, position = "", 0
        for match in _BRACES.finditer(text):
            literal += text[position : match.start()]
            position = match.end()
            escaped, name = match.groups()
            column = find_column(name, columns) if name else None
            if column is not None:
                self._parts += [literal, column]
                literal = ""
            elif text.endswith("$", 0, match.start()):
                literal += match[0]
            elif escaped:
                is_name = _NAME.fullmatch(escaped) or _is_nearly(escaped, columns)
                literal += "{" + escaped + "}" if is_name else match[0]
            elif _NAME.fullmatch(name) or _is_nearly(name, columns):
                advice = " To keep the braces as text, write {{" + name + "}}."
                raise no_such_column(f"{match[0]} in {what}", name, columns, advice)
            else:
                literal += match[0]
        self._parts.append(literal + text[position:])

    @property
    def head(self) -> str:
        """The text before the first placeholder, which every row shares."""
        return str(self._parts[0])

    @property
    def is_constant(self) -> bool:
        return len(self._parts) == 1

    def fill(self, cells: Sequence[str]) -> str:
        return "".join([part if isinstance(part, str) else cells[part] for part in self._parts])


def _is_nearly(text: str, columns: Sequence[str]) -> bool:
    """For headers with punctuation, such as `Price (USD)`."""
    return text in columns or (not re.search("[\"':]", text) and bool(get_close_matches(text, columns, 1, 0.8)))
