"""The embedded model: a small open model, downloaded once and served on loopback."""

from batch.llm.local.files import is_local, model_file
from batch.llm.local.server import LocalServer, serve

__all__ = ["LocalServer", "is_local", "model_file", "serve"]
