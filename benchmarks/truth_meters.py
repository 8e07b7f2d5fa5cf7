"""The ledger against meters that it has not seen: SURF Lisa, NREL Kestrel and FAU Emmy.

    python benchmarks/truth_meters.py ../shared/data

Watts are fitted to the earlier part of each data set, and the later part is priced without its
readings.
"""

import sys
import tempfile
import tomllib
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import numpy as np

import wattback
from wattback.core.ranges import Range

Row = tuple[str, str]
SURF_START = datetime(2022, 10, 6, 22, tzinfo=UTC)
SURF_HALF = SURF_START + timedelta(days=3.5)
SURF_NODES = '[[nodes]]\nnames = "n[1-277]"\ncpus = 16\n'
SURF_MHZ = 2_100  # of a core


def rows(data: Path) -> Iterator[Row]:
    """Yield what was measured against, and the figure."""
    with tempfile.TemporaryDirectory() as scratch:
        yield from surf(data / "metered/surf-lisa-metered-week", Path(scratch))
        yield from kestrel(data / "jobs/nrel-kestrel-power/ground_truth.parquet", Path(scratch))
        yield from emmy(data / "metered/fau-emmy-job-power/jobs.csv.gz", Path(scratch))


def surf_files(source: Path, folder: Path, added_w: float = 0) -> tuple[Path, Path, Path]:
    """Write SURF's jobs without and with their CPU time, and its meter, as plain tables."""
    plain, with_use, meter = (folder / name for name in ("plain.csv", "use.csv", "meter.csv"))
    jobs = duckdb.sql(f"""
        SELECT id AS job, submission_time AS start, cpu_count AS cpus,
               submission_time + to_milliseconds(duration) AS "end",
               coalesce(used_s, 0) AS cpu_used_s
        FROM '{source}/tasks.csv.gz' LEFT JOIN (
            SELECT CAST(id AS BIGINT) AS id, sum(cpu_usage / {SURF_MHZ} * duration / 1e3) AS used_s
            FROM '{source}/fragments.parquet' GROUP BY 1) USING (id)
        WHERE duration > 0 ORDER BY id""")
    jobs.to_csv(str(with_use))
    duckdb.sql(f"SELECT * EXCLUDE (cpu_used_s) FROM '{with_use}'").to_csv(str(plain))
    # A row's timestamp is the end of its 30 seconds.
    duckdb.sql(f"""
        SELECT {SURF_START.timestamp():.0f} + timestamp // 1000 - 30 AS time,
               power_draw + {added_w} AS watts
        FROM '{source}/consumption.csv.gz' ORDER BY 1""").to_csv(str(meter))
    return plain, with_use, meter


def surf(source: Path, folder: Path) -> Iterator[Row]:
    """Yield SURF's week with no watts given, and its second half with watts from the first."""
    plain, with_use, meter = surf_files(source, folder)
    described, fitted = folder / "surf.toml", folder / "fitted.toml"
    described.write_text(SURF_NODES)
    audit = wattback.audit(plain, cluster=described)
    truth_kwh = duckdb.sql(f"SELECT sum(watts) * 30 / 3.6e6 FROM '{meter}'").fetchall()[0][0]
    span = audit.uncertainty.total_kwh
    yield (
        "SURF Lisa's meter, a week, no watts given",
        f"{audit.total_kwh:,.0f} kWh against {truth_kwh:,.0f}; 80% range {span.low:,.0f} to "
        f"{span.high:,.0f}, narrowed most by {audit.uncertainty.best_input}",
    )
    for name, log in (("from the job table alone", plain), ("with CPU use", with_use)):
        fitted.write_text(wattback.init(log, cluster=described, meter=meter, until=SURF_HALF))
        audit = wattback.audit(log, cluster=fitted, meter=meter, since=SURF_HALF)
        days = audit.tables["meter_periods"]
        span = relative(audit.uncertainty.facility_kwh, audit.facility_kwh)
        yield (
            f"SURF, fitted on the first half, by day on the second, {name}",
            scored(days["ledger_kwh"].to_numpy(), days["meter_kwh"].to_numpy(), span),
        )


def kestrel(trace: Path, folder: Path) -> Iterator[Row]:
    """Yield Kestrel's whole days after the first 60%. Jobs whose power is zero have no truth."""
    db = duckdb.connect()
    db.execute(f"""
        CREATE TABLE jobs AS SELECT row_number() OVER () AS job, start, "end", nodes AS node_count,
            epoch("end" - start) AS run_s, avg_power_per_node AS watts_per_node FROM '{trace}'""")
    [(cut, last)] = db.sql("""
        SELECT make_timestamp((2 * epoch_us(min(start)) + 3 * epoch_us(max(start))) // 5),
               CAST(max(start) AS TIMESTAMP) FROM jobs""").fetchall()
    early, blind = str(folder / "early.parquet"), str(folder / "blind.parquet")
    db.sql(f"FROM jobs WHERE \"end\" <= '{cut}'").to_parquet(early)
    db.execute(f"CREATE VIEW late AS FROM jobs WHERE start >= '{cut}' AND watts_per_node > 0")
    db.sql("SELECT * EXCLUDE (watts_per_node) FROM late WHERE run_s > 0").to_parquet(blind)

    # Enough nodes that the ledger never caps the jobs at the early part's peak.
    cluster = folder / "kestrel.toml"
    cluster.write_text('[[nodes]]\nnames = "node[1-5000]"\n')
    cluster.write_text(wattback.init(early, cluster=cluster))
    audit = wattback.audit(blind, cluster=cluster)
    model = {row["day"]: row["unknown_kwh"] for row in audit.tables["by_day"].to_pylist()}
    # Each reading is spread evenly over its run.
    truth = db.sql(f"""
        SELECT CAST(day AS DATE), sum(node_count * watts_per_node / 3.6e6
            * epoch(least("end", day + INTERVAL 1 DAY) - greatest(start, day)))
        FROM late, range(DATE '{cut.date()}' + 1, DATE '{last.date()}', INTERVAL 1 DAY) days(day)
        WHERE start < day + INTERVAL 1 DAY AND "end" > day GROUP BY 1 ORDER BY 1""").fetchall()
    # Only the jobs have a truth, and their range is that of the fitted watts.
    factor = 1 + tomllib.loads(cluster.read_text())["nodes"][0]["watts_error"]
    yield (
        "Kestrel, held-out days",
        scored(
            np.array([model[day] for day, _ in truth]),
            np.array([kwh for _, kwh in truth]),
            Range(1 / factor, factor),
        ),
    )


def emmy(source: Path, folder: Path) -> Iterator[Row]:
    """Yield Emmy's jobs of January and February, priced from the readings of December.

    The log has no times, so December's readings are the only ones that the audit is given. It is
    written with sacct's columns, since a plain table must have times.
    """
    db = duckdb.connect()
    db.execute(f"""
        CREATE TABLE jobs AS SELECT row_number() OVER () AS job, month, "user", nodes AS node_count,
            runtime_s AS run_s, watts_per_node FROM '{source}'""")
    log = str(folder / "emmy.txt")
    for name, user in (("one figure for all", ""), ("by user", '"user" AS "User",')):
        db.sql(f"""
            SELECT job AS JobID, {user} node_count AS NNodes, run_s AS ElapsedRaw,
                   'COMPLETED' AS State,
                   CASE WHEN month = 12 THEN round(node_count * run_s * watts_per_node)
                   END AS ConsumedEnergyRaw
            FROM jobs""").to_csv(log, sep="|")
        audit = wattback.audit(log, per_attempt=True)
        db.register("priced", audit.tables["attempts"].select(["job", "kwh"]))
        later = db.sql("""
            SELECT kwh AS model, node_count * run_s * watts_per_node / 3.6e6 AS truth
            FROM jobs JOIN priced ON priced.job = CAST(jobs.job AS VARCHAR)
            WHERE month <> 12 ORDER BY jobs.job""").fetchnumpy()
        model, truth = later["model"], later["truth"]
        span, measured_kwh = audit.uncertainty.total_kwh, audit.measured_kwh
        span = relative(Range(span.low - measured_kwh, span.high - measured_kwh), model.sum())
        # The rows are in the order in which the jobs ended, so a tenth is about six days.
        tenths = [[part.sum() for part in np.array_split(kwh, 10)] for kwh in (model, truth)]
        yield (
            f"FAU Emmy, jobs without readings, {name}",
            f"{np.abs(model - truth).sum() / truth.sum():.1%} by job; by tenth of the jobs, "
            + scored(np.array(tenths[0]), np.array(tenths[1]), span),
        )


def relative(span: Range, kwh: float) -> Range:
    """Return a range as factors on its total."""
    return Range(span.low / kwh, span.high / kwh)


def scored(model: np.ndarray, truth: np.ndarray, factors: Range) -> str:
    """Return the mean error of some periods, and how many truths a range holds."""
    held = sum(factors.low <= ratio <= factors.high for ratio in truth / model)
    width = (factors.high - factors.low) / 2
    return (
        f"{np.abs(model / truth - 1).mean():.1%} (total {model.sum() / truth.sum() - 1:+.1%}); "
        f"the range of ±{width:.1%} holds {held} of {len(truth)}"
    )


if __name__ == "__main__":
    for against, figure in rows(Path(sys.argv[1] if sys.argv[1:] else "../shared/data")):
        print(f"{against}: {figure}")
