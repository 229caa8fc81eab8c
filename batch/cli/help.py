"""Help that is grouped by topic, in plain text: it is quick to print, and fits any terminal."""

import textwrap
from collections.abc import Iterable
from typing import Any

from typer.core import TyperCommand, TyperGroup

from batch.config.options import INPUT, LIMITS, MODEL, OUTPUT, TASK

COMMON = "Most jobs need only these"
_FIRST_TOPICS = ("Arguments", COMMON, TASK, INPUT, OUTPUT, MODEL, LIMITS)
_NARROW = 60


class GroupedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        """The examples follow the common options if there are any, so that both are on the first screen."""
        topics = self._topics(ctx)
        before_examples = COMMON if topics[COMMON] else list(topics)[-1]
        for topic, rows in topics.items():
            _section(formatter, topic, rows)
            if topic == before_examples:
                _examples(formatter, self.epilog)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        """The epilog is the examples, which are among the options."""

    def _topics(self, ctx: Any) -> dict[str, list[tuple[str, str]]]:
        topics: dict[str, list[tuple[str, str]]] = {topic: [] for topic in _FIRST_TOPICS}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                if parameter.param_type_name == "argument":
                    topics["Arguments"].append((record[0].split()[0], record[1].removesuffix("  [required]")))
                else:
                    topic = getattr(parameter, "rich_help_panel", None) or "Options"
                    topics.setdefault(topic, []).append((record[0].lstrip(" /"), record[1]))
        return topics


class Group(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        topics: dict[str, list[tuple[str, str]]] = {}
        for name, command in self.commands.items():
            topic = getattr(command, "rich_help_panel", None) or "Commands"
            topics.setdefault(topic, []).append((name, (command.help or "").partition("\n")[0]))
        topics["Options"] = [record for each in self.get_params(ctx) if (record := each.get_help_record(ctx))]
        for topic, rows in topics.items():
            _section(formatter, topic, rows)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        _examples(formatter, self.epilog)


def _section(formatter: Any, title: str, rows: Iterable[tuple[str, str]]) -> None:
    if rows:
        with formatter.section(title):
            formatter.write_dl(rows, col_max=26 if formatter.width > _NARROW else 2)


def _examples(formatter: Any, text: str | None) -> None:
    """Never wrapped, so that they can be pasted."""
    if text:
        formatter.write(f"\nExamples:\n{textwrap.indent(textwrap.dedent(text).strip(), '  ')}\n")
