"""Fits watts to the first 60% of NREL's job trace, and states the error on the rest.

    python benchmarks/kestrel_fit.py ground_truth.parquet

The rest is priced without its readings. Jobs whose power is zero have no truth, and are left out.
"""

import sys
import tempfile
import tomllib
from pathlib import Path

import duckdb
import numpy as np

import wattback

JOBS = (
    'row_number() OVER () AS job, start, "end", epoch("end" - start) AS run_s, nodes AS node_count'
)


def main(trace: str, folder: Path) -> None:
    db = duckdb.connect()
    db.execute(
        f"""CREATE TABLE jobs AS SELECT {JOBS}, avg_power_per_node AS watts_per_node
            FROM read_parquet(?)""",
        [trace],
    )
    [(cut, last)] = db.sql("""
        SELECT make_timestamp((2 * epoch_us(min(start)) + 3 * epoch_us(max(start))) // 5),
               CAST(max(start) AS TIMESTAMP) FROM jobs""").fetchall()
    early, late, blind = (str(folder / f"{name}.parquet") for name in ("early", "late", "blind"))
    db.sql(f"FROM jobs WHERE \"end\" <= '{cut}'").to_parquet(early)
    rest = db.sql(f"FROM jobs WHERE start >= '{cut}' AND watts_per_node > 0 AND run_s > 0")
    rest.to_parquet(late)
    rest.select("* EXCLUDE (watts_per_node)").to_parquet(blind)

    text = wattback.init(early)
    (nodes,) = tomllib.loads(text)["nodes"]
    print(*(line for line in text.splitlines() if line.startswith(("# Fit", "watts"))), sep="\n")
    # Enough nodes that the ledger never caps the jobs at the early part's peak.
    cluster = folder / "cluster.toml"
    cluster.write_text(text.replace(nodes["names"], "node[1-20000]"))
    audit = wattback.audit(blind, cluster=cluster, per_attempt=True)
    db.register("priced", audit.tables["attempts"].select(["job", "kwh"]))

    by_job = db.sql(f"""
        SELECT kwh AS model, node_count * run_s * watts_per_node / 3.6e6 AS truth
        FROM '{late}' late JOIN priced ON priced.job = CAST(late.job AS VARCHAR)""").fetchnumpy()
    report("job", by_job["model"], by_job["truth"])

    # Each reading is spread evenly over its run. Whole days up to the last start count.
    model = {row["day"]: row["unknown_kwh"] for row in audit.tables["by_day"].to_pylist()}
    truth = db.sql(f"""
        SELECT CAST(day AS DATE), sum(node_count * run_s * watts_per_node / 3.6e6
            * epoch(least("end", day + INTERVAL 1 DAY) - greatest(start, day)) / run_s)
        FROM '{late}',
             range(DATE '{cut.date()}' + 1, DATE '{last.date()}', INTERVAL 1 DAY) days(day)
        WHERE start < day + INTERVAL 1 DAY AND "end" > day GROUP BY 1 ORDER BY 1""").fetchall()
    report("day", np.array([model[day] for day, _ in truth]), np.array([kwh for _, kwh in truth]))
    print(f"Cut at {cut:%Y-%m-%d %H:%M}.", *(f"{d}: {model[d] / k - 1:+.1%}" for d, k in truth))


def report(unit: str, model: np.ndarray, truth: np.ndarray) -> None:
    errors = np.abs(model / truth - 1)
    print(
        f"By {unit} ({len(errors):,}): mean error {errors.mean():.1%}, "
        f"median {np.median(errors):.1%}, worst {errors.max():.1%}, "
        f"weighted by energy {np.average(errors, weights=truth):.1%}, "
        f"total {model.sum() / truth.sum() - 1:+.1%}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
