"""The settings that rows were run with. Only what the user chose counts: our wording is kept apart."""

import json
from typing import Any

from batch.core.text import ascii_json, digest
from batch.job.spec import TaskSpec
from batch.journal import format1
from batch.journal.journal import Journal
from batch.llm.cost import Prices
from batch.llm.endpoint import Endpoint

Json = dict[str, Any]
TASK = ("instruction", "schema", "check")  # The settings that say what an edit is for.


def fingerprint(settings: Json) -> str:
    return digest(ascii_json(dict(sorted(settings.items()))).encode())


def spec_id(journal: Journal, role: str, settings: Json) -> int:
    key = fingerprint(settings)
    journal.db.execute("INSERT OR IGNORE INTO specs VALUES (NULL, ?, ?, ?)", (role, ascii_json(settings), key))
    return int(journal.value("SELECT id FROM specs WHERE fingerprint = ?", key))


def wording_id(journal: Journal, system: str, tools: list[Json]) -> int:
    wording = (system.encode(errors="replace").decode(), ascii_json(tools))
    journal.db.execute("INSERT OR IGNORE INTO wordings VALUES (NULL, ?, ?)", wording)
    return int(journal.value("SELECT id FROM wordings WHERE system = ? AND tools = ?", *wording))


def stored_settings(journal: Journal) -> dict[int, Json]:
    return {spec: json.loads(settings) for spec, settings in journal.db.execute("SELECT id, settings FROM specs")}


def register(journal: Journal, spec: TaskSpec) -> int:
    """The brief's spec, which takes over the attempts of any other that differs in nothing that counts."""
    ours = spec_id(journal, spec.role.name, spec.settings)
    for other, settings in stored_settings(journal).items():
        if other != ours and not changed_settings(settings, spec):
            journal.db.execute("UPDATE attempts SET spec = ? WHERE spec = ?", (ours, other))
            journal.db.execute("DELETE FROM specs WHERE id = ?", [other])
    return ours


def changed_settings(then: Json, spec: TaskSpec) -> list[str]:
    """Their names, as the user is told them."""
    now = format1.settings_of(spec) if format1.MARK in then else spec.settings
    changed = [key for key in now | then if ascii_json(now.get(key)) != ascii_json(then.get(key))]
    if "server" in changed and ("model" in changed or _serve_known_models(then["server"], now["server"])):
        changed.remove("server")
    return changed


def _serve_known_models(then: dict[str, str], now: dict[str, str]) -> bool:
    """A name that the price table knows is the same model on any server."""
    moved = set(then.items()) ^ set(now.items())
    return all(Prices(model, Endpoint(url, "chat"), None).known for model, url in moved)
