"""A job in words: the header of a run, its closing summary, and its status."""

import os
import shlex
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from batch.core.text import count, dollars, one_line
from batch.journal.runs import Cause, Status

if TYPE_CHECKING:
    from batch.core.events import Overview, RoleOverview
    from batch.journal.summary import Summary

_MOST_LISTED = 10


def header(run: "Overview", *, table: bool = True) -> str:
    models = [f"{role.model} at {role.server} ({role.wire})" for role in run.roles]
    rows = count(run.total, "row") + (f", {run.selected:,} selected" if run.selected < run.total else "")
    lines = [
        ("Input", "; ".join([rows, *run.input_notes])),
        *(("Model", model) for model in dict.fromkeys(models)),
        ("Workers", f"{run.width} at a time in {run.workspace}"),
        *(("Role", f"{role.name}: {_access(role)}") for role in run.roles[:_MOST_LISTED]),
        ("Output", short(run.outputs[0])),
        *(("Note", notice) for notice in run.notices),
    ]
    if run.reused or run.recheck or run.reasons:
        why = ", ".join(f"{number:,} {reason}" for reason, number in run.reasons.most_common())
        how = "recheck" if run.recheck_by_setup else "recheck by replaying their commands"
        recheck = f"{run.recheck:,} to {how}, " if run.recheck else ""
        lines.append(("Reuse", f"{run.reused:,} reused, {recheck}{run.reasons.total():,} to run{why and f' ({why})'}"))
    if run.changed_since:
        kept = f"{count(run.changed_since, 'row')} kept for edits in files that have changed since"
        undo = f"spawn-agents undo {shlex.quote(short(run.outputs[0]))} ITEM_ID"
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


def _access(role: "RoleOverview") -> str:
    parts = ["no tools" if role.tools == "none" else role.sandbox_mode]
    if role.sandbox is not None:
        parts += [f"sandbox {role.sandbox}", f"network {'on' if role.network else 'off'}"]
    elif role.tools != "none":
        parts.append("no commands" if role.tools == "files" else "NO SANDBOX")
    return ", ".join(parts + (["edits kept as patches"] if role.keeps_patches else []))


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
