"""What a tool is, and what it is given to work with."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from batch.core.changes import Change
from batch.core.errors import ToolError
from batch.core.messages import Json, ToolSpec, Totals
from batch.job.schema import Schema
from batch.sandbox.policy import Command, OwnFile
from batch.workspace.base import Workspace
from batch.workspace.edits.document import Document, EditLog
from batch.workspace.row import Reads

if TYPE_CHECKING:
    from batch.worker.agent.loop import Agent


class Transcript(Protocol):
    def add(self, agent: str, kind: str, body: Json) -> None: ...
    def step(self, text: str) -> None:
        """What the row is doing now, for those who watch."""


@dataclass(frozen=True)
class ApprovalRequest:
    """Something that needs a person's approval."""

    what: str
    reason: str
    kind: str = ""
    in_advance: str = ""  # How the user could have approved it before the run.

    @property
    def always_covers(self) -> str:
        return self.kind or self.what


@dataclass(slots=True)
class Desk:
    """What belongs to one attempt at a row."""

    root: str  # The workspace's real path.
    workspace: Workspace
    reads: Reads
    transcript: Transcript
    spend: Totals
    secrets: list[str]
    approve: Callable[["Agent", ApprovalRequest], Awaitable[None]]  # Returns only if the action is approved.
    turns_left: int  # For the worker and its subagents together.
    reopen: Callable[[], Awaitable[Workspace]] | None = None  # Gives a new view, of the files as they are by then.
    checks: list[Command] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)  # The row, for the job's own commands.
    attachments: dict[str, bytes] = field(default_factory=dict)  # Texts that `read_file` can open.
    task: str = ""
    fixed: Sequence[OwnFile] = ()  # What the job itself runs, and workers may not change.
    failed_checks: int = 0
    changes: list[Change] = field(default_factory=list)  # As they stood when the report was accepted.
    edit_logs: dict[str, EditLog] = field(default_factory=dict)
    encodings: dict[str, str] = field(default_factory=dict)

    async def read(self, path: str) -> tuple[str, bytes | None]:
        if path in self.attachments:
            return path, self.attachments[path]
        return await self.workspace.read(path)

    def document(self, name: str, data: bytes) -> Document:
        """A file keeps the encoding that it was first seen in: half translated, it may look like another."""
        document = Document.of(data, self.encodings.get(name))
        if not data.isascii():
            self.encodings[name] = document.encoding
        return document


@dataclass
class Tool:
    spec: ToolSpec
    run: Callable[["Agent", Json], Awaitable[str]]
    ends: bool = False  # A report: it is dropped if it comes with other calls, and it checks its own arguments.

    @cached_property
    def _schema(self) -> Schema:
        return Schema(self.spec.parameters)

    def checked(self, arguments: Json) -> Json:
        given: Json = self._schema.unpacked({key: value for key, value in arguments.items() if value is not None})
        if problems := self._schema.problems(given):
            raise ToolError(f"Wrong arguments for {self.spec.name}: {'; '.join(problems)}")
        return given


@dataclass
class Finished(Exception):
    """Raised by a tool to end the agent's work."""

    text: str  # A report as JSON, or a closing message.
    stop: bool = False


def spec(name: str, description: str, required: Json, optional: Json | None = None) -> ToolSpec:
    return ToolSpec(name, description, object_of(required, optional))


def object_of(required: Json, optional: Json | None = None) -> Json:
    return {"type": "object", "properties": required | (optional or {}), "required": list(required)}


def typed(kind: str, description: str = "", **more: Any) -> Json:
    return {"type": kind, **({"description": description} if description else {}), **more}
