"""Which of the configured MCP servers a role gets."""

from collections.abc import Iterator, Sequence
from functools import reduce

from batch.config.keys import checked
from batch.config.mcp_server import McpServer
from batch.config.places import NOT_TRUSTED
from batch.config.requirements import Requirements
from batch.config.source import Source, merged
from batch.core.errors import Refused, suggest


def servers_of(
    own: Sequence[str],
    asked: Sequence[str],
    sources: Sequence[Source],
    requirements: Sequence[Requirements],
    notices: list[str],
) -> Iterator[McpServer]:
    """`own` are the role's, and `asked` are the user's choice for this job."""
    for name in dict.fromkeys([*own, *asked]):
        files = [each for each in sources if name in each.keys.mcp_servers]
        if not files:
            raise _unknown(name, sources)
        table, file = reduce(merged, [each.keys.mcp_servers[name] for each in files]), files[-1].path
        server = checked(
            McpServer, table | {"name": name} if isinstance(table, dict) else table, file, f"mcp_servers.{name}"
        )
        if not server.enabled:
            if name in asked:
                notices.append(f"The MCP server {name} is not started: mcp_servers.{name}.enabled is false in {file}.")
            continue
        if bool(server.command) == bool(server.url):
            raise Refused(f"{file}: mcp_servers.{name} needs either command or url. Give one of them.")
        if forbidder := next((each for each in requirements if not each.permits(server)), None):
            reason = (
                f"{forbidder.path} forbids the MCP server {name}: its name and command or URL are not in mcp_servers."
            )
            if name in asked or server.required:
                raise Refused(f"{reason} Run without it.")
            notices.append(reason)
            continue
        yield server


def _unknown(name: str, sources: Sequence[Source]) -> Refused:
    if declarer := next((each for each in sources if name in each.withheld), None):
        return Refused(f"The MCP server {name!r} is declared in {declarer.path}, and {NOT_TRUSTED}.")
    known = sorted({each for source in sources for each in source.keys.mcp_servers})
    advice = f"The servers are: {', '.join(known)}." if known else f"Add [mcp_servers.{name}] to config.toml."
    return Refused(f"There is no MCP server {name!r}.{suggest(name, known)} {advice}")
