"""Everything between a resolved job and its first model call. It can be refused at any point, leaving no trace."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path

from batch.config.roles import AUTO
from batch.core.errors import Refused
from batch.core.text import digest_of_json
from batch.job.job import Job
from batch.job.spec import TaskSpec
from batch.job.startable import require_startable
from batch.job.template import Template
from batch.journal.gate import any_of, check_gate
from batch.journal.journal import Journal
from batch.journal.specs import register, wording_id
from batch.llm.cost import Prices
from batch.run.choosing import AutoBrief
from batch.run.load import load, open_input
from batch.run.outputs import check_export, check_output, own_files, summary_path
from batch.run.recovery import Recovery, plan_recovery
from batch.run.reuse import Reuse, decide, seconds_outside_counts
from batch.worker.agent.config import Outfit
from batch.workspace.pool import WorkspacePool
from batch.workspace.reads.digests import SCRIPTS, FileDigests, of_file
from batch.workspace.secrets.sight import DENIED, Sight, is_denied
from batch.workspace.tree import Tree, ask_git


@dataclass(frozen=True)
class Plan:
    job: Job
    specs: dict[int, TaskSpec]
    facts: FileDigests
    notes: list[str]
    total: int
    selected: int
    reused: int
    reuse: Reuse
    recovery: Recovery
    wordings: dict[int, int]  # By spec, like `briefs`.

    @property
    def to_run(self) -> int:
        return self.selected - self.reused

    @property
    def every_spec(self) -> list[TaskSpec]:
        return [each for spec in self.specs.values() for each in spec.choices.values() or [spec]]

    def warm_up(self) -> None:
        """Loads what the first reply and the table will need, best while the first requests are under way."""
        for spec in self.specs.values():
            prices_of(spec).cost(None, None)
        import_module("polars")

    @cached_property
    def secrets(self) -> list[str]:
        return list({secret for spec in self.every_spec for secret in spec.role.endpoint.secrets})


def make_plan(journal: Journal, job: Job, also_written: list[Path], briefing: type[TaskSpec] = TaskSpec) -> Plan:
    """Call it inside a transaction."""
    options = job.options
    for path in job.outputs:
        check_export(path, reports=path != job.output)
        check_output(journal, path, options.force)
    if options.summarize:
        check_output(journal, summary_path(journal), options.force)
    tree = _tree(job, own_files(journal, [*job.outputs, *also_written]))
    specs: dict[int, TaskSpec] = {}
    outside_for, recovery = seconds_outside_counts(journal), plan_recovery(journal)
    with open_input(job, tree) as table:
        # An input with no header at all, such as `[]`, has no columns to check placeholders against.
        load(journal, options, table, _chooser(journal, job, table.columns, specs, briefing) if table.columns else len)
    total, selected = journal.db.execute("SELECT count(*), count(*) FILTER (WHERE selected) FROM rows").fetchone()
    if not selected and not options.allow_empty:
        raise Refused(f"{_why_empty(job, total)} If that is fine, add --allow-empty.")
    for spec in specs.values():
        require_startable(spec)
        spec.role.endpoint.require_key()
        if options.max_cost and not prices_of(spec).known:
            raise Refused(
                f"--max-cost cannot be kept, because the price of {spec.prefix.model} is not known. "
                "Give it with --price IN,OUT in dollars a million tokens, or use --max-tokens."
            )
    journal.set("schema", job.schema.document)
    journal.set("escape_formulas", options.escape_formulas)
    journal.set("workspace", os.path.relpath(job.workspace, job.output.parent))
    if options.checkout or not options.apply:
        # From the repository's root, or `git apply` would skip them without a word.
        journal.set("patch_prefix", "".join(ask_git(tree.root, "rev-parse", "--show-prefix") or []).strip("\n"))
    journal.set("summary_is_current", False)
    journal.set("fail_if", any_of(options.fail_if))
    for condition in options.fail_if if table.columns else ():
        check_gate(journal, condition, table.columns, job.schema.document)
    writes = any(spec.permissions.writes for spec in specs.values())
    if specs and not options.apply and not writes:
        raise Refused("--no-apply keeps edits as patches, and these workers cannot edit. Add --agent worker.")
    facts = FileDigests(tree, WorkspacePool(tree, {}, {}).in_sight, list(map(str, job.sources)), job_edits=writes)
    scripts = sorted({path for spec in specs.values() for path in spec.check_files})
    facts.given[SCRIPTS] = digest_of_json(list(map(of_file, scripts)))
    reuse = decide(journal, job, specs, facts, outside_for, recovery.writes)
    reused = journal.value("SELECT count(*) FROM rows WHERE selected AND status = 'completed'")
    wordings = {
        key: wording_id(journal, spec.prefix.system, list(map(asdict, spec.prefix.tools)))
        for key, spec in specs.items()
    }
    return Plan(job, specs, facts, table.notes, total, selected, reused, reuse, recovery, wordings)


def prices_of(spec: Outfit) -> Prices:
    options = spec.role.options
    assert not isinstance(options.price, str)
    return Prices(options.model, spec.role.endpoint, options.price)


def _chooser(
    journal: Journal, job: Job, columns: list[str], specs: dict[int, TaskSpec], briefing: type[TaskSpec]
) -> Callable[[Sequence[str]], int]:
    """Gives a row's brief, which is made when its role is first met."""
    role = Template(job.options.agent, columns, "--agent")

    @cache
    def spec_of(name: str) -> int:
        spec = AutoBrief(job, columns) if name.strip().lower() == AUTO else briefing(job, job.role(name), columns)
        specs[key := register(journal, spec)] = spec
        return key

    if role.is_constant:
        only = spec_of(role.head)
        return lambda cells: only
    return lambda cells: spec_of(role.fill(cells))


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
