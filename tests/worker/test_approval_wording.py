"""Workers are told what asking for an approval really leads to."""

import os
import pty

import pytest

from tests.conftest import cli
from tests.support.scripted import call, say, steps

INVITED, WARNED = "it may need a person's approval", "ends the row as failed. Ask only if the task cannot be done"


@pytest.mark.parametrize(
    ("policy", "words"), [(None, WARNED), ("fail", WARNED), ("abort", WARNED), ("deny", "is denied"), ("ask", INVITED)]
)
def test_the_prompt_follows_the_policy(job, server, policy, words):
    job.run(tools="all", **({"on_approval": policy} if policy else {}))
    assert [each for each in (INVITED, WARNED, "is denied") if each in server.requests[0].system] == [words]


def test_on_a_terminal_a_person_can_be_asked(job, server):
    ours, theirs = pty.openpty()
    try:
        assert job.start("--tools", "all", "-q", stdin=theirs, stderr=theirs).wait() == 0
    finally:
        os.close(ours)
        os.close(theirs)
    assert INVITED in server.requests[0].system


def test_what_is_approved_in_advance_is_named(job, server):
    job.run(tools="all", allow="gh pr view")
    assert "`gh pr view` runs outside" in server.requests[0].system


def test_the_parent_of_ask_and_its_subagents_are_warned_too(job, server):
    parent = steps(call("spawn_agent", task_name="a", message="Look."), say("Done."), say("Done."))
    server.script = lambda request: say("Seen.") if "You are a subagent" in request.system else parent(request)
    assert cli("ask", "Go.").returncode == 0
    assert len({request.system for request in server.requests}) == 2
    assert all(WARNED in request.system for request in server.requests)
