"""What an agent is given beside its prompt: a system prompt and tools."""

from collections.abc import Sequence
from dataclasses import replace

from batch.core.messages import Wording
from batch.job.job import Job, Role
from batch.job.narrow import chosen_role
from batch.llm.wires import Prefix
from batch.worker.agent.prompt import FOR_A_ROW, FOR_A_SUBAGENT, system_prompt
from batch.worker.contract import Task
from batch.worker.tools.base import Tool
from batch.worker.tools.commands import command_tool
from batch.worker.tools.delegation import delegation_tools
from batch.worker.tools.reading import reading_tools
from batch.worker.tools.report import report_tools
from batch.worker.tools.writing import writing_tools


class AgentConfig:
    def __init__(self, job: Job, task: Task, mcp_tools: Sequence[Tool] = ()) -> None:
        self._job, self._task = job, task
        self._children: dict[str, Task] = {}
        options = task.role.options
        tools = report_tools(task.schema) if task.schema else []
        system = task.opening or FOR_A_ROW
        if task.tools is not None:
            tools += [*task.tools, *_tools_of(job, task.role, task.depth), *mcp_tools]
            system = system_prompt(job, task.role, system)
        self.tools = {tool.spec.name: tool for tool in tools}
        self.has_subagents = task.tools is not None and task.depth < job.max_depth
        self.wording = Wording(system, [tool.spec for tool in self.tools.values()])
        self.prefix = Prefix(
            model=options.model,
            effort=options.model_reasoning_effort,
            service_tier=options.service_tier,
            system=system,
            tools=self.wording.tools,
            shared=task.shared,
            single_turn=all(tool.ends for tool in tools) and (task.tools is None or not task.role.mcp_servers),
        )

    def child_task(self, role_name: str) -> Task:
        """With no name, a child has its parent's role. It lacks only its prompt."""
        if role_name not in self._children:
            ours = self._task.role
            role = chosen_role(self._job, role_name, ours) if role_name else ours
            names = {server.name for server in ours.mcp_servers}
            role = replace(role, mcp_servers=tuple(server for server in role.mcp_servers if server.name in names))
            self._children[role_name] = Task("", role, None, depth=self._task.depth + 1, opening=FOR_A_SUBAGENT)
        return self._children[role_name]


def _tools_of(job: Job, role: Role, depth: int) -> list[Tool]:
    options, tools = role.options, []
    if options.tools != "none":
        tools += reading_tools() + (writing_tools() if options.sandbox_mode != "read-only" else [])
    if options.tools == "all":
        tools.append(command_tool(role))
    return tools + (delegation_tools(job.definitions) if depth < job.max_depth else [])
