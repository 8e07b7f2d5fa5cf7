from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from wattback.core.errors import InputError
from wattback.core.units import to_us
from wattback.readers.intake import ReadOptions
from wattback.readers.series import demand

PLAIN = "time,cpu,memory\n2024-03-01T00:00,1.5,2\n2024-03-01T00:05,3,2.25\n2024-03-01T00:10,4,0\n"
MARCH_US = to_us(datetime(2024, 3, 1, tzinfo=UTC))


@pytest.fixture
def table(write, tmp_path):
    def run(text, **options):
        return demand.read([str(write("demand.csv", text))], ReadOptions(**options), tmp_path)

    return run


def timed(*rows):
    return "time,cpu\n" + "".join(f"{MARCH_US // 10**6 + s},{cpu}\n" for s, cpu in rows)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (PLAIN, {}),
        ("Load\n\n" + PLAIN.replace(",", ";").replace(".", ",").replace("cpu", "CPU"), {}),
        (PLAIN.replace("time", "Time (UTC)"), {"timezone": ZoneInfo("Asia/Tokyo")}),
        (PLAIN.replace("time,cpu", "when,load"), {"renames": {"time": "when", "cpu": "load"}}),
        (PLAIN.partition("\n")[2], {"columns": ("time", "cpu", "memory")}),
        ("time,cpu,memory\n" + "\n".join(PLAIN.split()[:0:-1]), {"format": "demand"}),
    ],
)
def test_the_forms_of_one_table_give_one_series(table, text, options):
    read = table(text, **options)
    assert (read.since_us, read.step_s, read.unit, read.warnings) == (MARCH_US, 300, "nodes", ())
    use = {name: values.tolist() for name, values in read.use.items()}
    assert use == {"cpu": [1.5, 3, 4], "memory": [2, 2.25, 0]}


def test_parquet(tmp_path):
    times = pa.array(MARCH_US + np.arange(3) * 10**9, pa.timestamp("us", "UTC"))
    pq.write_table(pa.table({"time": times, "cpu": [1, 2, 3]}), tmp_path / "d.parquet")
    read = demand.read([str(tmp_path / "d.parquet")], ReadOptions(), tmp_path)
    assert (read.since_us, read.step_s, read.use["cpu"].tolist()) == (MARCH_US, 1_000, [1, 2, 3])


@pytest.mark.parametrize(
    "text",
    ["start,end,cpus\n1,2,3\n", "time,start,end,cpu\n0,1,2,3\n", "JobID|State\n1|FAILED", ""],
)
def test_a_job_log_is_left_to_its_own_readers(table, text):
    assert table(text) is None


def test_folders_pipes_and_other_formats_are_left_alone(table, tmp_path):
    assert table(PLAIN, format="jobs") is None
    for names in ([str(tmp_path)], ["-"], ["absent.csv"], []):
        assert demand.read(names, ReadOptions(), tmp_path) is None


def test_missing_rows_and_values_are_gaps(table):
    rows = [(300 * step, "x" if step == 1 else step) for step in range(10) if step not in (5, 6)]
    read = table(timed(*rows))
    assert np.flatnonzero(np.isnan(read.use["cpu"])).tolist() == [1, 5, 6]
    assert "line 3: cpu is not a number" in read.warnings[0]


def test_samples_that_come_early_or_late_keep_their_steps(table):
    read = table(timed((0, 1), (302, 2), (599, 3), (903, 4), (1_198, 5)))
    assert (read.step_s, read.use["cpu"].tolist()) == (300, [1, 2, 3, 4, 5])


def test_a_minute_takes_the_peak_of_finer_rows(table):
    read = table(timed(*enumerate_by(20, [1, 5, 2, 3, 3, 4])))
    assert (read.step_s, read.use["cpu"].tolist()) == (60, [5, 4])


def enumerate_by(step_s, values):
    return [(step_s * i, value) for i, value in enumerate(values)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (timed((0, 1), (300, -2)), "line 3: cpu cannot be negative"),
        (timed((0, 1), (0, 2), (300, 2)), "lines 2 and 3: two values for one time"),
        (timed((0, 1)), "one row is no series"),
        (timed(*enumerate_by(60, [1] * 9), (10**9, 1)), "the limit is 1,100,000"),
        ("time,cpu\n", "no row has both"),
        ("cpu,memory\n1,2\n", "demand series has no column of times.*--columns step=5m"),
        ("avg_cpu,avg_assigned_mem\n0.1,0.2\nx,0.2\n", "line 3: avg_cpu is not a number"),
    ],
)
def test_bad_tables_are_refused_with_the_cause(table, text, message):
    with pytest.raises(InputError, match=message):
        table(text)


def test_a_table_of_demand_is_not_mixed_with_other_files(write, tmp_path):
    names = [str(write("a.csv", PLAIN)), str(write("b.csv", "start,end,cpus\n1,2,3\n"))]
    with pytest.raises(InputError, match="read alone"):
        demand.read(names, ReadOptions(), tmp_path)


@pytest.mark.parametrize(
    ("name", "unit", "rows", "first"),
    [
        ("google*", "share", 8_064, (0.441616, 0.624016)),
        ("azure*", "sum", 8_640, (6135516, 2002296)),
    ],
)
def test_the_public_series_are_read_as_they_are(data, tmp_path, name, unit, rows, first):
    read = demand.read([str(next(data.glob(f"demand/*/{name}")))], ReadOptions(), tmp_path)
    assert (read.since_us, read.step_s, read.unit, read.warnings) == (None, 300, unit, ())
    assert np.isfinite(read.use["cpu"]).sum() == len(read.use["memory"]) == rows
    assert (read.use["cpu"][0], read.use["memory"][0]) == pytest.approx(first, rel=1e-5)


@pytest.mark.parametrize(
    ("text", "unit", "cpu"),
    [
        ("cpu_util_percent,disk\n20,1\n50,1\n", "share", [0.2, 0.5]),
        ("cpu\n2\n5\n", "nodes", [2, 5]),
    ],
)
def test_a_series_with_no_times_takes_the_step_that_it_asks_for(table, text, unit, cpu):
    with pytest.raises(InputError, match=r"demand series.*--columns step=5m"):
        table(text)
    read = table(text, renames={"step": "10m"})
    assert (read.step_s, read.unit, read.use["cpu"].tolist()) == (600, unit, cpu)
