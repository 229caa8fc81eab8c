"""The files that follow from the models. `make generate` writes them, and a test checks that they are current."""

import json
from itertools import groupby
from pathlib import Path

from batch.config.keys import RoleFile
from batch.config.options import Options, flag_of
from batch.journal.summary import Summary
from batch.views.events import event_schema
from batch.worker.tools.report import report_spec

ROOT = Path(__file__).parents[2]
MARK = "<!-- The rest is written by `make generate`. -->\n"


def option_tables():
    for group, keys in groupby(Options.model_fields, lambda key: flag_of(key).group):
        yield f"\n## {group}\n\n| Key | Flag | Default | Meaning |\n|---|---|---|---|\n"
        for key in keys:
            field, flag = Options.model_fields[key], flag_of(key)
            names = [f"--no-{flag.names[0][2:]}"] if field.default is True else flag.names
            flags = "INPUT" if key == "csv_path" else f"{', '.join(names)} {flag.metavar}".strip()
            default = "" if field.default in (None, [], False) else f"`{str(field.default).lower()}`"
            cells = [f"`{key}`", f"`{flags}`" + (" (repeats)" if field.default == [] else ""), default]
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in [*cells, field.description]) + " |\n"


def generated():
    job = Options.model_json_schema()
    job["properties"]["max_workers"] = job["properties"]["max_concurrency"] | {"title": "Max Workers"}
    schemas = {
        "job": job,
        "agent": RoleFile.model_json_schema(),
        "report": report_spec({"type": "object", "description": "Carries the job's result schema."}).parameters,
        "summary": Summary.model_json_schema(),
        "events": event_schema(),
    }
    files = {ROOT / f"schemas/{name}.schema.json": json.dumps(each, indent=2) + "\n" for name, each in schemas.items()}
    page = ROOT / "docs/reference/options.md"
    return files | {page: page.read_text().partition(MARK)[0] + MARK + "".join(option_tables())}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
