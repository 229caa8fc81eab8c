from tests.e2e.chaos import FAULTS, run_chaos


def test_no_row_is_lost_repeated_or_mixed_up_under_faults_and_kills(tmp_path):
    progress = run_chaos(tmp_path, rows=500, kills=5)
    assert progress["exit -9"] == 5 and progress["exit 4"] == 1
    assert [fault for fault in FAULTS if not progress[fault]] == []
