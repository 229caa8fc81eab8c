"""The JSON Lines that `--events` writes."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from batch.core.errors import ErrorKind
from batch.journal.summary import Summary


class JobStarted(BaseModel):
    type: Literal["job_started"] = "job_started"
    at: float = Field(description="Seconds since 1970.")
    job_id: str
    total_items: int
    selected_items: int
    reused_items: int


class RowStarted(BaseModel):
    type: Literal["row_started"] = "row_started"
    at: float
    item_id: str
    attempt: int


class RowFinished(BaseModel):
    """Sent once the attempt is in the journal. With retries, a failed row may start again."""

    type: Literal["row_finished"] = "row_finished"
    at: float
    item_id: str
    attempt: int
    status: Literal["completed", "failed"]
    result: dict[str, object] | None
    error_kind: ErrorKind | None
    last_error: str | None
    cost_usd: float | None


class RowReused(BaseModel):
    """The row was set up or replayed, and its earlier result proved still good."""

    type: Literal["row_reused"] = "row_reused"
    at: float
    item_id: str


class ApprovalRequested(BaseModel):
    type: Literal["approval_requested"] = "approval_requested"
    at: float
    item_id: str
    action: str
    reason: str


class Notice(BaseModel):
    type: Literal["notice"] = "notice"
    at: float
    text: str


class JobFinished(BaseModel):
    type: Literal["job_finished"] = "job_finished"
    at: float
    summary: Summary


Event = JobStarted | RowStarted | RowFinished | RowReused | ApprovalRequested | Notice | JobFinished


def event_schema() -> dict[str, object]:
    return TypeAdapter(Annotated[Event, Field(discriminator="type")]).json_schema(mode="serialization")
