"""Connects a plan's briefs to their servers, starting the embedded one if it is asked for."""

from contextlib import AsyncExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from batch.core.events import Observer
from batch.core.slot import Slot
from batch.job.job import Role
from batch.job.spec import TaskSpec
from batch.llm import local
from batch.llm.cost import Budget
from batch.llm.endpoint import Endpoint
from batch.llm.model import Backlog, RetryPolicy, ServedModel, Server
from batch.llm.pacing import Pacer
from batch.run.cluster_limits import check_cluster, runs_commands
from batch.run.plan import Plan, prices_of
from batch.sandbox.environment import sandbox_env
from batch.worker.agent.config import Outfit
from batch.worker.agent.loop import Kit
from batch.worker.tools.base import Tool
from batch.worker.tools.mcp import McpPool
from batch.workspace.base import Workspace
from batch.workspace.checkout import Clone, Repository
from batch.workspace.local import LocalWorkspace
from batch.workspace.pool import WorkspacePool
from batch.workspace.tree import user_env

if TYPE_CHECKING:
    from batch.workspace.remote.cluster import Cluster

_MOST_CACHE_KEYS = 16


class Crew:
    def __init__(
        self, stack: AsyncExitStack, budget: Budget, backlog: Backlog, observer: Observer, retry_policy: RetryPolicy
    ) -> None:
        self._stack, self._budget, self._backlog = stack, budget, backlog
        self._observer, self._retry_policy = observer, retry_policy
        self._servers: dict[Endpoint, Server] = {}
        self._kits: dict[Outfit, Kit] = {}
        self._mcp: McpPool | None = None
        self._cluster: Cluster | None = None

    async def open_pool(self, plan: Plan) -> WorkspacePool:
        options, specs = plan.job.options, plan.every_spec
        keys = {*plan.secrets, *(spec.role.endpoint.key for spec in specs)} - {""}
        outside = {name: value for name, value in user_env().items() if value.strip() not in keys}
        pool = WorkspacePool(plan.facts.tree, plan.job.command_env(sandbox_env()), plan.job.command_env(outside))
        self._stack.callback(pool.close)
        if options.checkout:
            pool.repository = await Repository.around(pool.tree.root, options.fetch)
            if options.fetch:
                pool.repository = await pool.repository.updated(
                    options.fetch, pool.new_path(), options.max_runtime_seconds
                )
        if options.cluster is not None:
            check_cluster(options.cluster, plan.job.workspace, specs)
        if (plan.to_run or plan.reuse.recheck) and any(spec.needs_sandbox for spec in specs):
            copies = bool(options.checkout or options.prepare or any(spec.permissions.writes for spec in specs))
            if options.cluster:
                from batch.workspace.remote.cluster import Cluster

                self._cluster = Cluster(options.cluster, plan.job, self._observer.warn, private=copies)
                await self._cluster.open(pool, self._stack)
            else:
                await pool.prove_sandbox(private=copies)
        elif plan.to_run and options.cluster:
            self._observer.warn("These workers run no commands, so the cluster is not used.")
        elif plan.to_run and any(runs_commands(spec) and not spec.permissions.in_place for spec in specs):
            await pool.prove_guard()
        return pool

    def sandbox(self, pool: WorkspacePool) -> str:
        return self._cluster.describe() if self._cluster else pool.backend.name

    async def workspace(self, pool: WorkspacePool, spec: TaskSpec, clone: Clone | None, slot: Slot) -> Workspace:
        if self._cluster and runs_commands(spec):
            return await self._cluster.workspace(spec.permissions, clone, slot)
        return LocalWorkspace(pool, spec.permissions, clone)

    async def equip(self, plan: Plan) -> None:
        """Now, so that what cannot start refuses the job and does not fail its rows."""
        for spec in plan.specs.values() if plan.to_run else ():
            await self.kit(spec)

    async def kit(self, outfit: Outfit) -> Kit:
        if outfit not in self._kits:
            tools = outfit.tools | {tool.spec.name: tool for tool in await self._mcp_tools(outfit)}
            prefix = replace(outfit.prefix, tools=[tool.spec for tool in tools.values()])
            lanes = min(outfit.role.options.max_concurrency, _MOST_CACHE_KEYS)
            model = ServedModel(self._server(outfit.role), prefix, prices_of(outfit), lanes)
            self._kits.setdefault(outfit, Kit(outfit.role, model, tools, lambda name: self.kit(outfit.child(name))))
        return self._kits[outfit]

    async def _mcp_tools(self, outfit: Outfit) -> list[Tool]:
        if not outfit.role.mcp_servers:
            return []
        if self._mcp is None:
            self._mcp = McpPool(outfit.job.workspace, self._observer.say)
            self._stack.push_async_callback(self._mcp.close)
        return await self._mcp.tools(outfit.role.mcp_servers)

    def _server(self, role: Role) -> Server:
        options, chosen, say = role.options, role.endpoint, self._observer.say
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
