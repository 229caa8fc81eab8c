"""A job in words: the header of a run, its closing summary, and its status."""

import os
import shlex
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from batch.core.text import count, dollars, one_line
from batch.journal.status import Cause, Status

if TYPE_CHECKING:
    from batch.job.spec import TaskSpec
    from batch.journal.summary import Summary
    from batch.run.plan import Plan

_MOST_LISTED = 10


def header(plan: "Plan", sandbox: str, *, table: bool = True) -> str:
    options, specs = plan.job.options, plan.every_spec
    models = [f"{b.prefix.model} at {b.role.endpoint} ({b.role.endpoint.wire})" for b in specs]
    roles = [f"{spec.role.name}: {_access(spec, sandbox)}" for spec in specs]
    rows = count(plan.total, "row") + (f", {plan.selected:,} selected" if plan.selected < plan.total else "")
    lines = [
        ("Input", "; ".join([rows, *plan.notes])),
        *(("Model", model) for model in dict.fromkeys(models)),
        ("Workers", f"{options.max_concurrency} at a time in {plan.job.workspace}"),
        *(("Role", role) for role in roles[:_MOST_LISTED]),
        ("Output", short(plan.job.output)),
        *(("Note", notice) for notice in plan.job.notices),
    ]
    reuse = plan.reuse
    if plan.reused or reuse.recheck or reuse.reasons:
        why = ", ".join(f"{number:,} {reason}" for reason, number in reuse.reasons.most_common())
        how = "recheck" if options.setup or options.checkout else "recheck by replaying their commands"
        recheck = f"{reuse.recheck:,} to {how}, " if reuse.recheck else ""
        lines.append(
            ("Reuse", f"{plan.reused:,} reused, {recheck}{reuse.reasons.total():,} to run{why and f' ({why})'}")
        )
    if reuse.changed_since:
        kept = f"{count(reuse.changed_since, 'row')} kept for edits in files that have changed since"
        undo = f"spawn-agents undo {shlex.quote(short(plan.job.output))} ITEM_ID"
        lines.append(("Edits", f"{kept}. To do one again: `{undo}`, or --fresh --only ITEM_ID to work on top."))
    return "\n".join(f"{name:<8} {text}" for name, text in lines if table or name not in ("Input", "Output"))


def closing(summary: "Summary", causes: list[Cause], seconds: float, *, summarized: bool, fresh: bool) -> str:
    output = shlex.quote(short(Path(summary.output_csv_path)))
    counts = _counts(summary.completed_items, summary.failed_items, summary.pending_items)
    reused = f" ({summary.reused_items:,} reused)" if summary.reused_items else ""
    spend = _spend(summary.input_tokens, summary.output_tokens, summary.cost_usd)
    lines = [f"{counts}{reused} in {clock(seconds)}; {spend}.", *_causes(causes)]
    if summary.denied_actions:
        lines.append(f"{count(summary.denied_actions, 'action')} denied. `show` names each.")
    if any((patches := Path(f"{summary.output_csv_path}.patches")).glob("*.patch")):
        lines.append(f"Edits were not applied. They are patches in {shlex.quote(short(patches))}.")
    if summarized:
        lines.append(f"The summary is in {shlex.quote(short(Path(summary.output_csv_path + '.summary.md')))}.")
    if summary.job_error:
        lines.append(f"Stopped: {summary.job_error.rstrip('.')}.")
    if causes:
        lines.append(f"See why:  spawn-agents show {output} {shlex.quote(causes[0].item_ids[0])}")
    if summary.job_error or causes:
        again = "it again without --fresh" if fresh and not summary.job_error else "the same command again"
        lines.append(f"Go on:    run {again}; completed rows are kept.")
    else:
        lines.append(f"The table is in {output}. To see one row: spawn-agents show {output} ITEM_ID")
    return "\n".join(lines)


def status_text(status: Status) -> str:
    state = {
        "running": "Running",
        "finished": f"Finished with exit code {status.exit_code}",
        "stopped": f"Stopped: {status.job_error}",
        "crashed": "Crashed or killed. Run the same command again to continue",
    }[status.state]
    running = f", {len(status.running):,} running" if status.running else ""
    lines = [
        f"{state.rstrip('.')}.",
        f"{count(status.total_items, 'row')}: "
        f"{_counts(status.completed_items, status.failed_items, status.pending_items)}{running}.",
        f"Spent over all runs: {_spend(status.input_tokens, status.output_tokens, status.cost_usd)}.",
    ]
    if status.stale_items:
        lines.insert(2, f"Of the pending rows, {status.stale_items:,} show a stale result: one from before a change.")
    if status.half_applied:
        ids = ", ".join(one_line(item_id, 40) for item_id in status.half_applied[:_MOST_LISTED])
        lines.append(f"The edits of {ids} are half applied. Run the job again to finish them, or `undo` them.")
    for row in status.running[:_MOST_LISTED]:
        lines.append(f"  running  {one_line(row.item_id, 40)}  {row.agent}  {clock(row.seconds)}  {row.step}")
    output = shlex.quote(short(Path(status.output_csv_path)))
    for waiting in status.approvals:
        lines += [request_text(waiting.item_id, waiting.action, waiting.reason), answer_hint(output, waiting.item_id)]
    return "\n".join(lines + _causes(status.failures))


def request_text(item_id: str, action: str, reason: str) -> str:
    """The whole action, however long: it is what a person approves."""
    action = textwrap.indent(action, "  | ", lambda line: True).removeprefix("  | ")
    return f"{one_line(item_id, 80)} asks to {action}\n  Its reason: {one_line(reason, 500) or '(none given)'}"


def answer_hint(output: str, item_id: str) -> str:
    return f"  Answer with: spawn-agents approve (or deny) {output} {shlex.quote(item_id)}"


def clock(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def short(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def _access(spec: "TaskSpec", sandbox: str) -> str:
    options = spec.role.options
    parts: list[str] = ["no tools" if options.tools == "none" else options.sandbox_mode]
    if spec.needs_sandbox:
        parts += [f"sandbox {sandbox}", f"network {'on' if options.network_access else 'off'}"]
    elif options.tools != "none":
        parts.append("no commands" if options.tools == "files" else "NO SANDBOX")
    return ", ".join(parts + (["edits kept as patches"] if spec.permissions.writes and not spec.applies else []))


def _counts(completed: int, failed: int, pending: int) -> str:
    return f"{completed:,} completed, {failed:,} failed" + (f", {pending:,} pending" if pending else "")


def _spend(tokens_in: int | None, tokens_out: int | None, cost: float | None) -> str:
    tokens = "tokens unknown" if tokens_in is None else f"{tokens_in:,} tokens in, {tokens_out:,} out"
    return f"{tokens}, {dollars(cost)}"


def _causes(causes: list[Cause]) -> list[str]:
    lines = []
    for cause in causes[:_MOST_LISTED]:
        ids = ", ".join(one_line(item_id, 40) for item_id in cause.item_ids) + (", ..." if cause.count > 5 else "")
        lines += [f"  {cause.count:,} {cause.error_kind}: {ids}", f"    {one_line(cause.example, 300)}"]
    if len(causes) > _MOST_LISTED:
        lines.append(f"  and {count(len(causes) - _MOST_LISTED, 'other cause')}")
    return lines
