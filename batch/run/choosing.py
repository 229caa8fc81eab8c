"""`--agent auto`: the model picks a row's role by the roles' descriptions."""

import re
from collections.abc import Sequence

from batch.core.text import keep_ends, one_line
from batch.job.job import Job
from batch.job.narrow import chosen_role
from batch.job.spec import TaskSpec
from batch.worker.agent.config import toolless
from batch.worker.agent.loop import Agent


class AutoBrief(TaskSpec):
    def __init__(self, job: Job, columns: Sequence[str]) -> None:
        plain = job.role("default")
        super().__init__(job, plain, columns)
        self.choices = {name: TaskSpec(job, chosen_role(job, name, plain), columns) for name in job.definitions}
        listing = "\n".join(f"- {name}: {one_line(role.description, 500)}" for name, role in job.definitions.items())
        system = f"Pick the role that suits the task best. Do not do the task. Reply with the name alone.\n{listing}"
        self.chooser = toolless(job, plain, system)

    async def choose(self, chooser: Agent, cells: Sequence[str]) -> TaskSpec:
        chooser.tell("prompt", keep_ends(self.task(cells), 8000))
        reply = (await chooser.run()).text
        names = "|".join(map(re.escape, sorted(self.choices, key=len, reverse=True)))
        named = re.search(rf"(?<![\w-])(?:{names})(?![\w-])", reply, re.IGNORECASE)
        name = next((each for each in self.choices if named and each.lower() == named[0].lower()), "default")
        chooser.record("note", text=f"The role is {name}. {self.choices[name].role.definition.instructions}")
        return self.choices[name]
