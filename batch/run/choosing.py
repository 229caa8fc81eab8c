"""`--agent auto`: the model picks a row's role by the roles' descriptions."""

import re
from collections.abc import Sequence
from dataclasses import replace

from batch.core.errors import RowFailed
from batch.core.messages import Note
from batch.core.rows import Failed
from batch.core.text import keep_ends, one_line
from batch.job.spec import TaskSpec
from batch.worker.contract import RowContext, Task, Worker


async def choose_role(spec: TaskSpec, cells: Sequence[str], worker: Worker, ctx: RowContext) -> TaskSpec:
    listing = "\n".join(f"- {name}: {one_line(role.description, 500)}" for name, role in spec.job.definitions.items())
    opening = f"Pick the role that suits the task best. Do not do the task. Reply with the name alone.\n{listing}"
    task = Task(keep_ends(spec.prompt(cells), 8000), spec.role, None, opening=opening, tools=None)
    outcome = await worker.run(task, replace(ctx, transcript=ctx.transcript.child("choosing a role")))
    if isinstance(outcome, Failed):
        raise RowFailed(outcome.kind, outcome.message)
    names = "|".join(map(re.escape, sorted(spec.choices, key=len, reverse=True)))
    named = re.search(rf"(?<![\w-])(?:{names})(?![\w-])", outcome.result, re.IGNORECASE)
    name = next((each for each in spec.choices if named and each.lower() == named[0].lower()), "default")
    ctx.transcript.append(Note(f"The role is {name}."))
    return spec.choices[name]
