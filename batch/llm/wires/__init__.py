"""The APIs that a server may speak. A new one is a file here, a line in WIRES and a value of the option `wire_api`."""

from batch.llm.endpoint import Endpoint
from batch.llm.wires import openai
from batch.llm.wires.base import Encoder, Prefix, Wire

__all__ = ["WIRES", "Encoder", "Prefix", "Wire", "encoder_for"]

WIRES: dict[str, Wire] = {
    "responses": openai.Responses(),
    "chat": openai.Chat(),
}


def encoder_for(prefix: Prefix, endpoint: Endpoint) -> Encoder:
    return WIRES[endpoint.wire].encoder(prefix, endpoint)
