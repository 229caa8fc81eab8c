import json
from pathlib import Path

from batch.core.messages import Shortening
from batch.job.job import resolve
from batch.job.spec import TaskSpec
from batch.journal.journal import open_journal
from batch.llm.wires import encoder_for
from batch.worker.agent.config import AgentConfig
from batch.worker.agent.loop import remember
from batch.worker.contract import Task
from tests.conftest import write
from tests.support.scripted import Turn, call, error, report, say


def test_the_last_request_can_be_rebuilt_from_the_journal(job, server, wire):
    write("long.txt", "a line of text\n" * 500)
    turns = [
        call("read_file", path="long.txt"),
        say("Let me think."),
        Turn([("read_file", "{broken"), ("search", {"pattern": "line"})], "Two at once."),
        error(400, "maximum context length exceeded", code="context_length_exceeded"),
        report(),
    ]
    server.script = lambda request: turns.pop(0)
    options = {"csv_path": "in.csv", "instruction": "Do it.", "tools": "files", "wire_api": wire}
    assert job.run(**options).completed_items == 1

    history = []
    with open_journal(Path("out.csv")) as journal:
        *messages, last = journal.transcripts.messages(1)
    for message in messages:
        remember(history, message)
    resolved = resolve(options)
    spec = TaskSpec(resolved, resolved.role("default"), ["n"])
    prefix = AgentConfig(resolved, Task("", spec.role, resolved.schema, spec.shared)).prefix
    assert json.loads(encoder_for(prefix, spec.role.endpoint).encode(history, 0)) == server.requests[-1].body
    assert (Shortening() in messages, last.wire, last.usage.input > 0) == (True, wire, True)
