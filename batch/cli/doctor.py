"""The `doctor` command."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import typer

from batch.cli.arguments import AsJson
from batch.cli.flags import with_job_flags
from batch.views import terminal

if TYPE_CHECKING:
    from batch.run.doctor import Diagnosis


_MODEL_FLAGS = ["model", "model_reasoning_effort", "base_url", "api_key_env", "wire_api", "service_tier", "price"]


@with_job_flags([*_MODEL_FLAGS, "profile", "trust", "project_config"])
def doctor(as_json: AsJson = False, **flags: Any) -> None:
    """Check the configuration, the key, the endpoint, tool calling and the sandbox."""
    import uvloop

    from batch.core.events import Observer
    from batch.run.doctor import examine

    class Notices(Observer):
        def say(self, text: str) -> None:
            terminal.tell(text)

    async def run() -> list["Diagnosis"]:
        checks = []
        async for check in examine(flags, Notices()):
            checks.append(check)
            if not as_json:
                terminal.show(_lines(check))
        return checks

    checks = uvloop.run(run())
    ok = all(check.ok for check in checks)
    if as_json:
        terminal.show_json({"ok": ok, "checks": [asdict(check) for check in checks]})
    raise typer.Exit(0 if ok else 1)


def _lines(check: "Diagnosis") -> str:
    mark = "FAIL" if not check.ok else "note" if check.fix else "ok"
    return f"{mark:<5}{check.name}: {check.detail}" + (f"\n     {check.fix}" if check.fix else "")
