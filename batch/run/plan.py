"""Everything between a resolved job and its first model call. It can be refused at any point, leaving no trace."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path

from batch.config.roles import AUTO
from batch.core.errors import Refused
from batch.core.events import Overview, RoleOverview
from batch.core.text import digest_of_json
from batch.job.job import Job
from batch.job.spec import TaskSpec
from batch.job.startable import require_startable
from batch.job.template import Template
from batch.journal.journal import Journal
from batch.run.load import load, open_input
from batch.run.outputs import Reports, check_export, check_output, own_files, summary_path
from batch.run.recovery import Recovery, plan_recovery
from batch.run.reuse import Reuse, decide, seconds_outside_counts
from batch.sandbox.secrets.denied import is_denied
from batch.worker.contract import Task, Worker
from batch.worker.tools.base import Tool
from batch.workspace.pool import WorkspacePool
from batch.workspace.reads.digests import SCRIPTS, FileDigests, of_file
from batch.workspace.secrets.sight import DENIED, Sight
from batch.workspace.tree import Tree, ask_git


@dataclass(frozen=True)
class Parent:
    """For a job whose worker answers with a message, as that of `ask` does."""

    opening: str
    tools: tuple[Tool, ...]


@dataclass(frozen=True)
class Plan:
    job: Job
    specs: dict[int, TaskSpec]  # By their ids in the journal.
    digests: FileDigests
    notes: list[str]
    total: int
    selected: int
    reused: int
    reuse: Reuse
    recovery: Recovery
    parent: Parent | None
    wordings: dict[TaskSpec, int] = field(default_factory=dict)  # Of the specs that have been started.

    @property
    def to_run(self) -> int:
        return self.selected - self.reused

    @property
    def every_spec(self) -> list[TaskSpec]:
        return [each for spec in self.specs.values() for each in spec.choices.values() or [spec]]

    @cached_property
    def secrets(self) -> list[str]:
        return list({secret for spec in self.every_spec for secret in spec.role.endpoint.secrets})

    @cached_property
    def tasks(self) -> dict[TaskSpec, Task]:
        """They lack only a row's prompt."""
        specs = [*self.specs.values(), *self.every_spec]
        if parent := self.parent:
            return {spec: Task("", spec.role, None, 0, spec.depth, parent.opening, parent.tools) for spec in specs}
        return {spec: Task("", spec.role, self.job.schema, spec.shared) for spec in specs}

    async def start(self, spec: TaskSpec, worker: Worker, journal: Journal) -> int:
        """Readies the worker for the spec's rows, and gives the id of its wording."""
        if spec not in self.wordings:
            wording = await worker.start(self.tasks[spec])
            with journal.writing():
                self.wordings[spec] = journal.specs.wording_id(wording.system, list(map(asdict, wording.tools)))
        return self.wordings[spec]

    def warm_up(self) -> None:
        """Loads what the first reply and the table will need, best while the first requests are under way."""
        for spec in self.specs.values():
            spec.role.prices.cost(None, None)
        import_module("polars")

    def overview(self, journal: Journal, sandbox: str) -> Overview:
        job, options, reuse = self.job, self.job.options, self.reuse
        return Overview(
            job_id=journal.get("job_id"),
            workspace=job.workspace,
            outputs=job.outputs,
            width=options.max_concurrency,
            roles=[_role_overview(spec, sandbox) for spec in self.every_spec],
            input_notes=self.notes,
            notices=job.notices,
            total=self.total,
            selected=self.selected,
            reused=self.reused,
            recheck=reuse.recheck,
            recheck_by_setup=bool(options.setup or options.checkout),
            reasons=reuse.reasons,
            changed_since=reuse.changed_since,
            dry_run=options.dry_run,
            fresh=options.fresh,
        )


def make_plan(
    journal: Journal, job: Job, also_written: list[Path], reports: Reports, parent: Parent | None = None
) -> Plan:
    """Call it inside a transaction."""
    options = job.options
    for path in job.outputs:
        check_export(path, {} if path == job.output else reports)
        check_output(journal, path, options.force)
    if options.summarize:
        check_output(journal, summary_path(journal), options.force)
    tree = _tree(job, own_files(journal, [*job.outputs, *also_written]))
    specs: dict[int, TaskSpec] = {}
    outside_for, recovery = seconds_outside_counts(journal), plan_recovery(journal)
    with open_input(job, tree) as table:
        # An input with no header at all, such as `[]`, has no columns to check placeholders against.
        spec_of = _spec_finder(journal, job, table.columns, specs, is_ask=bool(parent)) if table.columns else len
        load(journal, options, table, spec_of)
    total, selected = journal.rows.sizes()
    if not selected and not options.allow_empty:
        raise Refused(f"{_why_empty(job, total)} If that is fine, add --allow-empty.")
    for spec in specs.values():
        _require_runnable(spec)
    _store_settings(journal, job, tree)
    writes = any(spec.permissions.writes for spec in specs.values())
    if specs and not options.apply and not writes:
        raise Refused("--no-apply keeps edits as patches, and these workers cannot edit. Add --agent worker.")
    digests = FileDigests(tree, WorkspacePool(tree, {}, {}).in_sight, list(map(str, job.sources)), job_edits=writes)
    scripts = sorted({path for spec in specs.values() for path in spec.check_files})
    digests.given[SCRIPTS] = digest_of_json(list(map(of_file, scripts)))
    reuse = decide(journal, job, specs, digests, outside_for, recovery.writes)
    reused = journal.rows.selected_and_completed()
    return Plan(job, specs, digests, table.notes, total, selected, reused, reuse, recovery, parent)


def _require_runnable(spec: TaskSpec) -> None:
    require_startable(spec)
    spec.role.endpoint.require_key()
    if spec.job.options.max_cost and not spec.role.prices.known:
        raise Refused(
            f"--max-cost cannot be kept, because the price of {spec.role.options.model} is not known. "
            "Give it with --price IN,OUT in dollars a million tokens, or use --max-tokens."
        )


def _store_settings(journal: Journal, job: Job, tree: Tree) -> None:
    """Those that later commands, such as `export` and `undo`, need."""
    options = job.options
    journal.set("schema", job.schema.document)
    journal.set("escape_formulas", options.escape_formulas)
    journal.set("workspace", os.path.relpath(job.workspace, job.output.parent))
    if options.checkout or not options.apply:
        # From the repository's root, or `git apply` would skip them without a word.
        journal.set("patch_prefix", "".join(ask_git(tree.root, "rev-parse", "--show-prefix") or []).strip("\n"))
    journal.set("summary_is_current", False)
    journal.results.set_gate(options.fail_if)


def _spec_finder(
    journal: Journal, job: Job, columns: list[str], specs: dict[int, TaskSpec], *, is_ask: bool
) -> Callable[[Sequence[str]], int]:
    """Gives the id of a row's spec, which is made when its role is first met."""
    role = Template(job.options.agent, columns, "--agent")

    @cache
    def spec_of(name: str) -> int:
        is_auto = name.strip().lower() == AUTO
        spec = (
            TaskSpec.with_any_role(job, columns) if is_auto else TaskSpec(job, job.role(name), columns, is_ask=is_ask)
        )
        specs[key := journal.specs.register(spec)] = spec
        return key

    if role.is_constant:
        only = spec_of(role.head)
        return lambda cells: only
    return lambda cells: spec_of(role.fill(cells))


def _role_overview(spec: TaskSpec, sandbox: str) -> RoleOverview:
    role, options = spec.role, spec.role.options
    return RoleOverview(
        name=role.name,
        model=options.model,
        server=str(role.endpoint),
        wire=role.endpoint.wire,
        tools=options.tools,
        sandbox_mode=options.sandbox_mode,
        sandbox=sandbox if spec.needs_sandbox else None,
        network=options.network_access,
        keeps_patches=spec.permissions.writes and not spec.applies,
    )


def _tree(job: Job, own: list[Path]) -> Tree:
    unlisted = [*job.sources, *(Path(os.path.realpath(source)) for source in job.sources)]
    for stream in (0, 1, 2):
        with suppress(OSError):  # A log that this run is redirected to would change the tree on every run.
            unlisted.append(Path(os.readlink(f"/proc/self/fd/{stream}")))
    relative = Tree(str(job.workspace)).relative
    inside = [frozenset(filter(None, (relative(str(path)) for path in paths))) for paths in (own, unlisted)]
    for path in job.options.reveal:
        if not path.exists() or path == path.parent:
            raise Refused(f"--reveal names {path}, which is not a file or folder to show. Check the path.")
        if is_denied(str(path), job.denied):
            job.notices.append(f"Ignored --reveal {path}: {DENIED}.")
    sight = Sight(str(job.workspace), map(str, job.options.reveal), job.denied, map(str, own))
    return Tree(str(job.workspace), inside[0], inside[1], sight)


def _why_empty(job: Job, total: int) -> str:
    if total:
        return f"None of the {total:,} rows is selected. Check --where, --only and --limit."
    if job.options.glob:
        patterns = " or ".join(job.options.glob)
        return f"No file in {job.workspace} matches {patterns}. Check the pattern: ** matches any folders."
    return "The input has no rows. Check the file, or the command that made it."
