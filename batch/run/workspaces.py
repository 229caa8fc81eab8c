"""Gives rows their workspaces, on this machine or on a cluster, once the sandbox has proved itself."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from batch.core.slot import Slot
from batch.job.spec import TaskSpec
from batch.job.startable import check_cluster
from batch.run.plan import Plan
from batch.sandbox.environment import sandbox_env
from batch.workspace.base import Workspace
from batch.workspace.checkout import Clone, Repository
from batch.workspace.local import LocalWorkspace
from batch.workspace.pool import WorkspacePool
from batch.workspace.reads.digests import REFS, of_text
from batch.workspace.tree import user_env

if TYPE_CHECKING:
    from batch.workspace.remote.cluster import Cluster


class Workspaces:
    def __init__(self, plan: Plan, stack: AsyncExitStack) -> None:
        self._plan, self._stack = plan, stack
        self._cluster: Cluster | None = None
        keys = {*plan.secrets, *(spec.role.endpoint.key for spec in plan.every_spec)} - {""}
        outside = {name: value for name, value in user_env().items() if value.strip() not in keys}
        self.pool = WorkspacePool(plan.digests.tree, plan.job.command_env(sandbox_env()), plan.job.command_env(outside))
        stack.callback(self.pool.close)

    async def start(self, warn: Callable[[str], None]) -> None:
        """Raises Refused."""
        plan, pool, options, specs = self._plan, self.pool, self._plan.job.options, self._plan.every_spec
        if options.checkout:
            repository = await Repository.around(pool.tree.root, options.fetch)
            if options.fetch:
                repository = await repository.updated(options.fetch, pool.new_path(), options.max_runtime_seconds)
            pool.repository, plan.digests.given[REFS] = repository, of_text(repository.refs)
        if options.cluster is not None:
            check_cluster(options.cluster, plan.job.workspace, specs)
        if (plan.to_run or plan.reuse.recheck) and any(spec.needs_sandbox for spec in specs):
            copies = bool(options.checkout or options.prepare or any(spec.permissions.writes for spec in specs))
            if options.cluster:
                await self._join_cluster(options.cluster, copies, warn)
            else:
                await pool.prove_sandbox(private=copies)
        elif plan.to_run and options.cluster:
            warn("These workers run no commands, so the cluster is not used.")
        elif plan.to_run and any(spec.runs_commands and not spec.permissions.in_place for spec in specs):
            await pool.prove_guard()

    @property
    def sandbox(self) -> str:
        return self._cluster.describe() if self._cluster else self.pool.backend.name

    async def open(self, spec: TaskSpec, clone: Clone | None, slot: Slot, stack: AsyncExitStack) -> Workspace:
        """It lasts as long as `stack`."""
        if self._cluster and spec.runs_commands:
            workspace = await self._cluster.workspace(spec.permissions, clone, slot)
        else:
            workspace = LocalWorkspace(self.pool, spec.permissions, clone)
        stack.push_async_callback(workspace.close)
        return workspace

    async def _join_cluster(self, address: str, copies: bool, warn: Callable[[str], None]) -> None:
        from batch.workspace.remote.cluster import Cluster, ClusterNeeds

        job, options = self._plan.job, self._plan.job.options
        sources = list(map(str, job.sources))
        needs = ClusterNeeds(sources, job.command_env, options.max_concurrency, copies, bool(options.prepare))
        self._cluster = Cluster(address, needs, warn)
        await self._cluster.open(self.pool, self._stack)
