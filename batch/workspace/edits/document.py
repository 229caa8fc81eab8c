"""Replaces text in a file's bytes, and leaves every other byte as it is."""

import codecs
import re
from dataclasses import dataclass, field

from batch.core.errors import ToolError
from batch.core.text import encoding_of

_BY_MARK = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)


@dataclass(frozen=True)
class Document:
    mark: bytes
    body: bytes
    encoding: str

    @staticmethod
    def of(data: bytes, encoding: str | None = None) -> "Document":
        for mark, marked in _BY_MARK:
            if data.startswith(mark):
                return Document(mark, data[len(mark) :], marked)
        if not (encoding := encoding or encoding_of(data)):
            raise ToolError("This is not a text file.")
        return Document(b"", data, encoding)

    @property
    def data(self) -> bytes:
        return self.mark + self.body

    def readable(self) -> str:
        return self.body.decode(self.encoding, "replace").replace("\r\n", "\n")

    def replace(self, old: str, new: str) -> tuple["Document", tuple[str, str]]:
        """Also gives the whole lines that were touched, before and after."""
        text = self._exact()
        found = _find(text, old) if old else []
        if len(found) != 1:
            problem = "occurs more than once; add lines around it" if found else "is not in the file; copy it exactly"
            raise ToolError(f"The old text {old[:80]!r} {problem}.")
        start, end = found[0]
        first = text.rfind("\n", 0, start) + 1
        last = text.find("\n", end - 1) + 1 or len(text)
        return self._spliced(text, start, end, new), (text[first:last], text[first:start] + new + text[end:last])

    def replay(self, old_lines: str, new_lines: str) -> "Document | None":
        """None unless those whole lines stand here unchanged, once."""
        text = self._exact()
        found = _find(text, old_lines, r"(?<![^\n])", "" if old_lines.endswith("\n") else r"\Z")
        return self._spliced(text, *found[0], new_lines) if len(found) == 1 else None

    def rewritten(self, new: str) -> "Document":
        text = self._exact()
        return self._spliced(text, 0, len(text), new)

    def _exact(self) -> str:
        try:
            return self.body.decode(self.encoding, "surrogateescape")
        except UnicodeDecodeError:
            raise ToolError(f"The file is not valid {self.encoding}, so it cannot be edited safely.") from None

    def _spliced(self, text: str, start: int, end: int, new: str) -> "Document":
        if "\ufffd" in new and "\ufffd" not in text:
            raise ToolError("The new text holds U+FFFD, which stands for bytes that could not be read. Leave those be.")
        # The line ends of the place that is edited: a file may mix them.
        line_end = text.find("\n", start)
        line_end = line_end if line_end >= 0 else text.rfind("\n")
        if line_end >= 0:
            new = re.sub(r"\r?\n", "\r\n" if text.endswith("\r", 0, line_end) else "\n", new)
        try:
            head, tail = (len(part.encode(self.encoding, "surrogateescape")) for part in (text[:start], text[end:]))
            body = self.body[:head] + new.encode(self.encoding) + self.body[len(self.body) - tail :]
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise ToolError(f"The file's encoding, {self.encoding}, has no {character!r}. Use other words.") from None
        edited = Document(self.mark, body, self.encoding)
        if edited._exact() != text[:start] + new + text[end:]:
            raise ToolError(f"This part of a {self.encoding} file cannot be edited without changing others.")
        return edited


@dataclass
class EditLog:
    """How `edit_file` alone took a file from one digest to another, so that it can be done again on a newer file."""

    start: str
    end: str
    encoding: str
    lines: list[tuple[str, str]] = field(default_factory=list)

    def replay(self, data: bytes) -> bytes | None:
        document: Document | None = Document.of(data, self.encoding)
        try:
            for old, new in self.lines:
                document = document and document.replay(old, new)
        except ToolError:
            return None
        return document.data if document else None


def _find(text: str, old: str, before: str = "", after: str = "") -> list[tuple[int, int]]:
    """The first two places, which may overlap. Either kind of line end matches the other."""
    pattern = re.compile(before + r"(?<!\r)\r?\n".join(map(re.escape, re.split(r"\r?\n", old))) + after)
    first = pattern.search(text)
    second = first and pattern.search(text, first.start() + 1)
    return [match.span() for match in (first, second) if match]
