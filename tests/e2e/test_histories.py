import pytest

from tests.e2e.histories import live


@pytest.mark.parametrize("seed", [1, 2])
def test_no_edit_is_doubled_or_lost_and_no_answer_is_out_of_date(job, server, seed):
    seen = live(server, 40, seed)
    assert all(seen[name] for name in ("run", "look", "undo", "killed", "reset"))
