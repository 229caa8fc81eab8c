"""Run one isolated LLM agent for each row of a table."""

from importlib import import_module
from typing import TYPE_CHECKING

from batch.core.errors import Refused

if TYPE_CHECKING:
    from batch.api import aspawn_agents_on_csv, spawn_agents_on_csv
    from batch.journal.summary import Summary

__all__ = ["Refused", "Summary", "aspawn_agents_on_csv", "spawn_agents_on_csv"]


def __getattr__(name: str) -> object:
    if name in __all__:
        return getattr(import_module("batch.api"), name)
    raise AttributeError(f"module 'batch' has no attribute {name!r}")
