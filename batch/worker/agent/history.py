"""Makes room in a conversation that has outgrown the context window."""

from batch.core.messages import Reply, ToolResult, Turn, UserMessage
from batch.core.text import keep_ends

_KEPT = 400
_NOTE = "\n[Shortened to fit the context window. Ask again for a smaller part if you need it.]"
_REMOVED = "\n\n[Your earlier turns were removed to fit the context window.]"


def shorten(history: list[Turn]) -> bool:
    """Halves the tool output, oldest first, or else the number of turns. False if nothing is left to cut."""
    long = [
        (at, turn) for at, turn in enumerate(history) if isinstance(turn, ToolResult) and len(turn.text) > 2 * _KEPT
    ]
    excess = sum(len(turn.text) for _, turn in long) // 2
    for at, turn in long:
        kept = max(_KEPT, len(turn.text) - excess)
        history[at] = ToolResult(turn.call_id, keep_ends(turn.text, kept) + _NOTE)
        if (excess := excess - (len(turn.text) - kept)) <= 0:
            break
    if long:
        return True
    replies = [at for at, turn in enumerate(history) if isinstance(turn, Reply)]
    if len(replies) < 2:
        return False
    del history[replies[0] : replies[len(replies) // 2]]
    # Said as part of the task, since some chat templates reject two user messages in a row.
    if isinstance(task := history[0], UserMessage):
        history[0] = UserMessage(task.text.removesuffix(_REMOVED) + _REMOVED, task.shared)
    return True
