"""Connects a plan's briefs to their servers, starting the embedded one if it is asked for."""

from contextlib import AsyncExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from batch.cluster.limits import check_cluster, runs_commands
from batch.job.job import Role
from batch.llm import local
from batch.llm.budget import Budget
from batch.llm.endpoint import Endpoint
from batch.llm.model import Model
from batch.llm.outage import Patience
from batch.llm.pacing import Pacer
from batch.llm.server import Backlog, Server
from batch.run.observer import Observer
from batch.run.plan import Plan, prices_of
from batch.sandbox.checkout import Clone, Repository
from batch.sandbox.environment import sandbox_env
from batch.sandbox.local import LocalWorkspace
from batch.sandbox.site import Site
from batch.sandbox.tree import user_env
from batch.sandbox.workspace import Workspace
from batch.seat import Seat
from batch.worker.agent import Kit
from batch.worker.brief import Brief
from batch.worker.mcp_tools import McpPool
from batch.worker.outfit import Outfit
from batch.worker.tool import Tool

if TYPE_CHECKING:
    from batch.cluster.pool import Cluster

_MOST_CACHE_KEYS = 16


class Crew:
    def __init__(
        self, stack: AsyncExitStack, budget: Budget, backlog: Backlog, observer: Observer, patience: Patience
    ) -> None:
        self._stack, self._budget, self._backlog = stack, budget, backlog
        self._observer, self._patience = observer, patience
        self._servers: dict[Endpoint, Server] = {}
        self._kits: dict[Outfit, Kit] = {}
        self._mcp: McpPool | None = None
        self._cluster: Cluster | None = None

    async def open_site(self, plan: Plan) -> Site:
        options, briefs = plan.job.options, plan.every_brief
        keys = {*plan.secrets, *(brief.role.endpoint.key for brief in briefs)} - {""}
        outside = {name: value for name, value in user_env().items() if value.strip() not in keys}
        site = Site(plan.facts.tree, plan.job.command_env(sandbox_env()), plan.job.command_env(outside))
        self._stack.callback(site.close)
        if options.checkout:
            site.repository = await Repository.around(site.tree.root, options.fetch)
            if options.fetch:
                site.repository = await site.repository.updated(
                    options.fetch, site.new_path(), options.max_runtime_seconds
                )
        if options.cluster is not None:
            check_cluster(options.cluster, plan.job.workspace, briefs)
        if (plan.to_run or plan.reuse.recheck) and any(brief.needs_sandbox for brief in briefs):
            copies = bool(options.checkout or options.prepare or any(brief.terms.writes for brief in briefs))
            if options.cluster:
                from batch.cluster.pool import Cluster

                self._cluster = Cluster(options.cluster, plan.job, self._observer.warn, private=copies)
                await self._cluster.open(site, self._stack)
            else:
                await site.prove_sandbox(private=copies)
        elif plan.to_run and options.cluster:
            self._observer.warn("These workers run no commands, so the cluster is not used.")
        elif plan.to_run and any(runs_commands(brief) and not brief.terms.in_place for brief in briefs):
            await site.prove_guard()
        return site

    def sandbox(self, site: Site) -> str:
        return self._cluster.describe() if self._cluster else site.backend.name

    async def workspace(self, site: Site, brief: Brief, clone: Clone | None, seat: Seat) -> Workspace:
        if self._cluster and runs_commands(brief):
            return await self._cluster.workspace(brief.terms, clone, seat)
        return LocalWorkspace(site, brief.terms, clone)

    async def equip(self, plan: Plan) -> None:
        """Now, so that what cannot start refuses the job and does not fail its rows."""
        for brief in plan.briefs.values() if plan.to_run else ():
            await self.kit(brief)

    async def kit(self, outfit: Outfit) -> Kit:
        if outfit not in self._kits:
            tools = outfit.tools | {tool.spec.name: tool for tool in await self._mcp_tools(outfit)}
            prefix = replace(outfit.prefix, tools=[tool.spec for tool in tools.values()])
            lanes = min(outfit.role.options.max_concurrency, _MOST_CACHE_KEYS)
            model = Model(self._server(outfit.role), prefix, prices_of(outfit), lanes)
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
            self._servers[chosen] = Server(endpoint, pacer, self._budget, self._backlog, say, self._patience)
            self._stack.push_async_callback(self._servers[chosen].close)
        return self._servers[chosen]
