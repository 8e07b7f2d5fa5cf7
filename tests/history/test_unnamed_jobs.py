"""Rows with no job id, which only their content ties to a later export's."""

import pytest

import wattback
from tests.support.helpers import at, close, csv

HEADER = "user submit start end cpus state"
RUNNING = ("ann", at(0), at(0), "", 1, "running")
DONE = ("ann", at(0), at(0), at(2), 1, "completed")
WAITING = ("bob", at(1), "", "", 1, "pending")
LAST = ("bob", at(1), at(2), at(3), 1, "failed")


@pytest.mark.parametrize("stored", [False, True])
def test_a_later_row_replaces_one_open_row(write, tmp_path, stored):
    logs = [
        write("monday.csv", csv(HEADER, RUNNING, RUNNING, WAITING)),
        write("tuesday.csv", csv(HEADER, DONE, RUNNING, LAST)),
    ]
    if stored:
        for log in logs:
            store = wattback.import_history(log, output=tmp_path / "store")
    result = wattback.audit(store if stored else logs)
    hours = {name: line.cpu_hours for name, line in result.lines.items() if line.attempts}
    assert hours == close({"completed": 2, "running": 3, "failed": 1})
    assert wattback.import_history(logs, output=tmp_path / "both").attempts == 3
