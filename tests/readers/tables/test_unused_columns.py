"""Columns that no reader took, renames that cannot be followed, and headers among the rows."""

import pytest

from tests.support.helpers import at, csv, pluck
from wattback import InputError
from wattback.commands import inputs
from wattback.readers.intake import ReadOptions

LOG = csv("start end nodes mean_node_power colour", (at(0), at(1), 2, 500, "red"))


def test_a_useful_column_comes_with_the_option_that_uses_it(read):
    [warning] = read(LOG, columns="node_count=nodes").origin.warnings
    assert warning.startswith("Unused columns of the job table: mean_node_power, colour.")
    again = read(LOG, columns=warning.split()[-1])
    assert pluck(again.attempts, "energy_j") == [2 * 500 * 3600]
    assert again.origin.warnings == ("Unused columns of the job table: colour.",)


@pytest.mark.parametrize(
    ("renames", "message"),
    [({"watts": "mean_node_power"}, "no column is called 'watts'"), ({"user": "owner"}, "'owner'")],
)
@pytest.mark.parametrize("as_folder", [False, True])
def test_a_rename_that_would_do_nothing_is_refused(write, tmp_path, renames, message, as_folder):
    file = write("logs/jobs.csv", LOG)
    reading = ReadOptions(renames={"node_count": "nodes", **renames})
    with pytest.raises(InputError, match=message):
        inputs.as_read((file.parent if as_folder else file,), None, reading, None, tmp_path)


def test_sacct_fields_that_hold_nothing_to_price_go_unmentioned(read):
    log = csv("start end cpus energy_j MaxRSSNode ExitCode", (at(0), at(1), 2, 9e5, "n1", "0:0"))
    assert read(log, format="jobs").origin.warnings == ()


def test_named_columns_replace_a_header_that_is_not_known(read):
    history = read(csv("began finished cores", (at(0), at(1), 2)), columns="start,end,cpus")
    assert (pluck(history.attempts, "cpus"), history.problems, history.rows) == ([2], [], 1)


def test_joined_tables_must_share_their_header(read):
    first = csv("start end cpus gpus", (at(0), at(1), 8, 1))
    assert len(read(first + csv("start end cpus gpus", (at(1), at(2), 8, 1))).attempts) == 2
    with pytest.raises(InputError, match="line 3: another header"):
        read(first + csv("start end gpus cpus", (at(1), at(2), 1, 8)))
