"""Carries out what other processes ask of a running job."""

from batch.core.stop import Stop, StopSignal
from batch.journal.attempts import Recorder
from batch.journal.journal import Journal
from batch.worker.contract import USER

_NEW = "SELECT id, item_id, kind, text FROM commands WHERE outcome IS NULL ORDER BY id"


def obey(journal: Journal, recorder: Recorder, stop_signal: StopSignal) -> None:
    for number, item_id, kind, text in journal.db.execute(_NEW).fetchall():
        attempt, outcome = recorder.running.get(item_id), ""
        if item_id is None:
            stop_signal.request(Stop("stopped by the user", grace=0, cancelled=True))
        elif attempt is None:
            waiting = "SELECT 1 FROM rows WHERE item_id = ? AND selected AND status = 'pending'"
            if kind == "stop" and journal.value(waiting, item_id):
                recorder.unwanted.add(item_id)
            else:
                outcome = "is not running"
        elif kind == "stop":
            outcome = "" if attempt.deadline.cut() else "has already reported"
        elif attempt.worker:
            attempt.worker.post(USER, text, interrupt=kind == "interrupt")
        else:
            continue  # It is still being set up.
        with recorder.writing():
            journal.db.execute("UPDATE commands SET outcome = ? WHERE id = ?", (outcome, number))
