"""Makes room in a conversation that has outgrown the context window."""

from batch.core.messages import Reply, ToolResult, Turn, UserMessage
from batch.core.text import keep_ends

_KEPT = 400
_NOTE = "\n[Shortened to fit the context window. Ask again for a smaller part if you need it.]"
_REMOVED = "\n\n[Your earlier turns were removed to fit the context window.]"


def can_shorten(history: list[Turn]) -> bool:
    return bool(_long_results(history)) or len(_replies(history)) > 1


def shorten(history: list[Turn]) -> None:
    """Halves the tool output, oldest first, or else the number of turns."""
    if long := _long_results(history):
        excess = sum(len(turn.text) for _, turn in long) // 2
        for at, turn in long:
            kept = max(_KEPT, len(turn.text) - excess)
            history[at] = ToolResult(turn.call_id, keep_ends(turn.text, kept) + _NOTE, turn.name)
            if (excess := excess - (len(turn.text) - kept)) <= 0:
                break
        return
    replies = _replies(history)
    del history[replies[0] : replies[len(replies) // 2]]
    # Said as part of the task, since some chat templates reject two user messages in a row.
    if isinstance(task := history[0], UserMessage):
        history[0] = UserMessage(task.text.removesuffix(_REMOVED) + _REMOVED, task.shared)


def _long_results(history: list[Turn]) -> list[tuple[int, ToolResult]]:
    results = ((at, turn) for at, turn in enumerate(history) if isinstance(turn, ToolResult))
    return [(at, turn) for at, turn in results if len(turn.text) > 2 * _KEPT]


def _replies(history: list[Turn]) -> list[int]:
    return [at for at, turn in enumerate(history) if isinstance(turn, Reply)]
