"""No sandbox: the command has the user's rights, and only its time, output and processes are bounded."""

import os

from batch.sandbox import process
from batch.sandbox.policy import Command, CommandResult, Policy


class Unconfined:
    name = "none"
    remaps = False

    async def run(self, command: Command, policy: Policy) -> CommandResult:
        cwd = os.path.join(policy.workspace.source, command.workdir)
        return await process.run(command.argv, cwd=cwd, env=policy.env, timeout=command.timeout, stdin=command.stdin)
