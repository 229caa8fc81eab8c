"""The kinds of worker that come with the tool."""

from dataclasses import dataclass, field

from batch.config.layers import Layer
from batch.config.source import Source

AUTO = "auto"


def one_role(agent: str) -> str | None:
    """The role that `agent` names for the whole job, if it is not chosen row by row."""
    name = agent.strip().lower() or "default"
    return None if name == AUTO or "{" in name else name


@dataclass(frozen=True)
class RoleDefinition:
    name: str
    description: str
    instructions: str = ""
    settings: Layer = field(default_factory=dict)
    source: str = "built in"
    nicknames: tuple[str, ...] = ()
    file: Source | None = None
    problem: str = ""  # Why it cannot be used.
    writes_if_named: bool = False  # An untrusted project's role that asks for workspace-write.

    def has_our(self, key: str) -> bool:
        """Whether its `description` or its `instructions` are a built-in role's, and so not the user's words."""
        return any(role.name == self.name and getattr(role, key) == getattr(self, key) for role in BUILT_IN)

    def users_text(self, key: str) -> str | None:
        return None if self.has_our(key) else str(getattr(self, key))


_READ_ONLY = {"sandbox_mode": "read-only"}
BUILT_IN = (
    RoleDefinition("default", "A general worker."),
    RoleDefinition(
        "worker",
        "Changes files: implements, fixes and refactors.",
        "Make the change that the task asks for, and no other. Read a file before you edit it, keep to its style, "
        "and check your work where you can. Other workers change other parts at the same time.",
        {"sandbox_mode": "workspace-write"},
    ),
    RoleDefinition(
        "explorer",
        "Answers questions about a code base by reading it.",
        "Answer from what the files say. Search first, read what matters, and give the path and line of your evidence. "
        "Say so when you could not find something.",
        _READ_ONLY,
    ),
    RoleDefinition(
        "reviewer",
        "Reviews a change for bugs, security problems and missing tests.",
        "Look for what would hurt a user: wrong behaviour, security holes, lost data, missing tests. Read the code "
        "around a change before you judge it. Report only what you can point to, with file and line, the worst first. "
        "Finding nothing is a valid result; if you could not see the change, report failure instead.",
        _READ_ONLY,
    ),
    RoleDefinition(
        "monitor",
        "Runs or polls something slow, and reports how it ended.",
        "Wait for the thing to reach a final state. Sleep inside one command with a long timeout instead of asking "
        "again and again. Report what you observed, with the output that shows it, and repair nothing.",
        _READ_ONLY,
    ),
)
