"""What a tool is, and what it is given to work with."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from batch.core.errors import ToolError
from batch.core.events import ApprovalRequest
from batch.core.messages import Json, ToolSpec
from batch.core.rows import Outcome
from batch.core.text import one_line
from batch.job.schema import Schema
from batch.worker.contract import RowContext, Task

if TYPE_CHECKING:
    from batch.worker.agent.subagents import Subagents


@dataclass(slots=True)
class ToolContext:
    """One agent's own."""

    task: Task
    row: RowContext
    subagents: "Subagents | None" = None  # None for an agent that can have none.
    # By a file's name and digest. Only a file that is whole in the conversation may be written whole.
    lines_read: dict[tuple[str, str], set[int]] = field(default_factory=dict)
    read_whole: set[tuple[str, str]] = field(default_factory=set)

    async def require_approval(self, request: ApprovalRequest) -> None:
        if not await self.row.approve(request):
            raise ToolError(denial(request))


@dataclass(eq=False)
class Tool:
    """`call` gives text for the model, or an outcome that ends the work. It raises ToolError for what can be mended."""

    spec: ToolSpec
    call: Callable[[Json, ToolContext], Awaitable[str | Outcome]]
    ends: bool = False  # A report: it is dropped if it comes with other calls, and it checks its own arguments.

    @cached_property
    def _schema(self) -> Schema:
        return Schema(self.spec.parameters)

    def checked(self, arguments: Json) -> Json:
        given: Json = self._schema.unpacked({key: value for key, value in arguments.items() if value is not None})
        if problems := self._schema.problems(given):
            raise ToolError(f"Wrong arguments for {self.spec.name}: {'; '.join(problems)}")
        return given


def denial(request: ApprovalRequest) -> str:
    return f"Denied: you may not {one_line(request.what)}. Go on without it, or report failure."


def spec(name: str, description: str, required: Json, optional: Json | None = None) -> ToolSpec:
    return ToolSpec(name, description, object_of(required, optional))


def object_of(required: Json, optional: Json | None = None) -> Json:
    return {"type": "object", "properties": required | (optional or {}), "required": list(required)}


def typed(kind: str, description: str = "", **more: Any) -> Json:
    return {"type": kind, **({"description": description} if description else {}), **more}
