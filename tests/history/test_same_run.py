"""One run is one attempt however its records differ, in one read and across imports."""

import pytest

from tests.support.helpers import at, table, us
from tests.support.stored import imported, opened, rows

HEADER = "JobID User State Submit Start End NCPUS NodeList"


def run(start, end, state="FAILED", submit=0, nodes="n[1-2]"):
    return (1, "ann", state, at(submit), at(start), at(end) if end else "Unknown", 8, nodes)


def export(*records):
    return table(HEADER, *records)


@pytest.fixture(params=["one read", "imports", "imports reversed"])
def together(request, tmp_path, write):
    def history_of(*logs):
        files = [write(f"{n}.txt", log) for n, log in enumerate(logs)]
        if request.param == "one read":
            return opened(*files)
        return opened(imported(tmp_path, *(files if request.param == "imports" else files[::-1])))

    return history_of


@pytest.mark.parametrize(
    "records",
    [
        pytest.param([run(2, 30), run(24, 30)], id="clipped start"),
        pytest.param([run(2, 30), run(2, 24)], id="clipped end"),
        pytest.param([run(2, 12), run(24, 30), run(12, 24)], id="pieces"),
        pytest.param([run(2, None, "RUNNING"), run(24, 30)], id="seen running, then clipped"),
        pytest.param([run(1, 1), run(2, 30)], id="truncated before it started"),
        pytest.param([run(2, 30), run(2, 30, nodes="n2.hpc.org,n1.hpc.org")], id="spelling"),
    ],
)
def test_records_of_one_run(together, records):
    history = together(*map(export, records))
    assert rows(history, "attempts", "start_us", "end_us", "run_s", "outcome") == [
        (us(2), us(30), 28 * 3600, "failed")
    ]


def test_each_record_fills_in_for_the_other(together):
    other = table(
        "JobID UID Start End ElapsedRaw NCPUS ConsumedEnergyRaw Account",
        (1, 1000, at(24), at(30), 6 * 3600, 8, 5000, "bio"),
    )
    history = together(export(run(2, 30)), other)
    assert rows(history, "attempts", "user", "nodes", "run_s", "energy_j", "account") == [
        ("ann", ["n1", "n2"], 28 * 3600, 5000, "bio")
    ]


def test_requeued_runs_stay_apart(together):
    second = run(5, 9, submit=5)
    history = together(export(run(2, 5), second), export(run(7, 9, submit=5), run(9, 11, submit=9)))
    found = rows(history, "attempts", "start_us", "end_us", "chain")
    assert [row[:2] for row in found] == [(us(2), us(5)), (us(5), us(9)), (us(9), us(11))]
    assert len({row[2] for row in found}) == 1


def test_truncated_exports_in_one_file(read):
    (attempt,) = read(export(run(2, 24), run(24, 48), run(48, 50))).attempts
    assert (attempt["start_us"], attempt["end_us"]) == (us(2), us(50))


def test_a_plain_tables_parallel_rows_stay_apart(together):
    header = "job submit start end cpus user"
    rows_of_one_job = [(1, at(0), at(1), at(4), 1, "ann"), (1, at(0), at(2), at(5), 1, "ann")]
    log = table(header + " run_s", *[(*row, 3 * 3600) for row in rows_of_one_job], separator=",")
    assert len(rows(together(log, log), "attempts", "start_us")) == 2


def test_a_clipped_piece_of_a_resized_run(together):
    smaller = (1, "ann", "COMPLETED", at(10), at(2), at(12), 4, "n1")
    history = together(export(run(2, 10, "RESIZING"), smaller), export(run(4, 6, "RESIZING")))
    assert rows(history, "attempts", "start_us", "end_us", "outcome") == [
        (us(2), us(10), "completed"),
        (us(10), us(12), "completed"),
    ]
