"""Makes a run's worker, and connects it to models and MCP servers, each of which starts once."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace

from batch.job.job import Job, Role
from batch.llm import local
from batch.llm.cost import Budget
from batch.llm.endpoint import Endpoint
from batch.llm.model import Backlog, Model, RetryPolicy, ServedModel, Server
from batch.llm.pacing import Pacer
from batch.worker.agent.config import AgentConfig
from batch.worker.agent.loop import AgentWorker
from batch.worker.contract import Task, Worker
from batch.worker.tools.base import Tool
from batch.worker.tools.mcp import McpPool

_MOST_CACHE_KEYS = 16


class WorkerFactory:
    def __init__(
        self,
        job: Job,
        stack: AsyncExitStack,  # What is started is put here, and ends with the run.
        budget: Budget,
        backlog: Backlog,
        say: Callable[[str], None],
        retry_policy: RetryPolicy,
    ) -> None:
        self._job, self._stack, self._budget = job, stack, budget
        self._backlog, self._say, self._retry_policy = backlog, say, retry_policy
        self._servers: dict[Endpoint, Server] = {}
        self._mcp: McpPool | None = None

    def worker(self) -> Worker:
        """The one place that says which Worker does a run's tasks."""
        return AgentWorker(self.connect)

    async def connect(self, task: Task) -> tuple[AgentConfig, Model]:
        role = task.role
        config = AgentConfig(self._job, task, [] if task.tools is None else await self._mcp_tools(role))
        lanes = min(role.options.max_concurrency, _MOST_CACHE_KEYS)
        return config, ServedModel(self._server(role), config.prefix, role.prices, lanes)

    async def _mcp_tools(self, role: Role) -> list[Tool]:
        if not role.mcp_servers:
            return []
        if self._mcp is None:
            self._mcp = McpPool(self._job.workspace, self._say)
            self._stack.push_async_callback(self._mcp.close)
        return await self._mcp.tools(role.mcp_servers)

    def _server(self, role: Role) -> Server:
        options, chosen, say = role.options, role.endpoint, self._say
        if chosen not in self._servers:
            chosen.require_key()
            endpoint = chosen
            if local.is_local(chosen.url):
                served = self._stack.enter_context(local.serve(chosen.url, options.max_concurrency, say))
                endpoint = replace(chosen, url=served.base_url, key=served.api_key)
            pacer = Pacer(options.requests_per_minute, options.tokens_per_minute)
            self._servers[chosen] = Server(endpoint, pacer, self._budget, self._backlog, say, self._retry_policy)
            self._stack.push_async_callback(self._servers[chosen].close)
        return self._servers[chosen]
