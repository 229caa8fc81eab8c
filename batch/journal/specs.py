"""The settings that rows were run with. Only what the user chose counts: our wording is kept apart."""

import json
from typing import TYPE_CHECKING

from batch.core.messages import Json
from batch.core.text import ascii_json, digest
from batch.journal import format1
from batch.journal.database import Database

if TYPE_CHECKING:
    from batch.job.spec import TaskSpec


class Specs:
    def __init__(self, db: Database) -> None:
        self._db = db

    def register(self, spec: "TaskSpec") -> int:
        """Its id. It takes over the attempts of any other spec that differs in nothing that counts."""
        ours = self.id_of(spec.role.name, spec.settings)
        for other, settings in self.settings().items():
            if other != ours and not changed_settings(settings, spec):
                self._db.execute("UPDATE attempts SET spec = ? WHERE spec = ?", (ours, other))
                self._db.execute("DELETE FROM specs WHERE id = ?", [other])
        return ours

    def id_of(self, role: str, settings: Json) -> int:
        key = fingerprint(settings)
        self._db.execute("INSERT OR IGNORE INTO specs VALUES (NULL, ?, ?, ?)", (role, ascii_json(settings), key))
        return int(self._db.value("SELECT id FROM specs WHERE fingerprint = ?", key))

    def wording_id(self, system: str, tools: list[Json]) -> int:
        wording = (system.encode(errors="replace").decode(), ascii_json(tools))
        self._db.execute("INSERT OR IGNORE INTO wordings VALUES (NULL, ?, ?)", wording)
        return int(self._db.value("SELECT id FROM wordings WHERE system = ? AND tools = ?", *wording))

    def settings(self) -> dict[int, Json]:
        return {spec: json.loads(settings) for spec, settings in self._db.execute("SELECT id, settings FROM specs")}


def fingerprint(settings: Json) -> str:
    return digest(ascii_json(dict(sorted(settings.items()))).encode())


def changed_settings(then: Json, spec: "TaskSpec") -> list[str]:
    """Their names, as the user is told them."""
    now = format1.settings_of(spec) if format1.MARK in then else spec.settings
    changed = [key for key in now | then if ascii_json(now.get(key)) != ascii_json(then.get(key))]
    if "server" in changed and ("model" in changed or _serve_known_models(then["server"], now["server"])):
        changed.remove("server")
    return changed


def _serve_known_models(then: dict[str, str], now: dict[str, str]) -> bool:
    """A name that the price table knows is the same model on any server."""
    from batch.llm.cost import Prices
    from batch.llm.endpoint import Endpoint

    moved = set(then.items()) ^ set(now.items())
    return all(Prices(model, Endpoint(url, "chat"), None).known for model, url in moved)
