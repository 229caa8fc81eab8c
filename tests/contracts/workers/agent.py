"""The built-in worker."""

from batch.worker.agent.loop import AgentWorker


def make(factory):
    return AgentWorker(factory.connect)
