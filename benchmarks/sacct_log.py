"""Generates an sacct export of any size, with the recommended fields, on 2,000 nodes.

Jobs follow one another in lanes, so that no node is overfull: most lanes are a quarter of a
node, some a GPU, and some four whole nodes. One job in fifty is requeued.
"""

from pathlib import Path

import duckdb

_QUERY = """
WITH drawn AS (
    SELECT i, i % 5400 AS lane, hash(i, 1) % 1000 AS dice, hash(i, 2) % 400 AS who,
           CAST(60 + pow((hash(i, 3) % 1000) / 1000, 3) * 40000 AS BIGINT) AS run_s,
           CAST(hash(i, 4) % 3000 AS BIGINT) AS gap_s,
           lane >= 5200 AS wide, lane BETWEEN 4400 AND 5199 AS gpu
    FROM range($rows) AS rows(i)
), placed AS (
    SELECT *, 1788220800 + sum(run_s + gap_s) OVER lanes AS end_s, end_s - run_s AS start_s,
           coalesce(lag(dice) OVER lanes < 20, false) AS requeued,
           CASE WHEN requeued THEN lag(i) OVER lanes ELSE i END AS first_i,
           CASE WHEN wide THEN 256 ELSE 16 END AS cpus, CASE WHEN wide THEN 4 ELSE 1 END AS nodes
    FROM drawn WINDOW lanes AS (PARTITION BY lane ORDER BY i)
)
SELECT 1000000 + first_i AS JobID, JobID AS JobIDRaw, 'generated' AS Cluster,
       'user' || (hash(first_i, 2) % 400) AS "User",
       'project' || (hash(first_i, 2) % 40) AS Account,
       CASE WHEN wide THEN 'wide' WHEN gpu THEN 'gpu' ELSE 'shared' END AS "Partition",
       CASE WHEN dice < 5 THEN 'NODE_FAIL' WHEN dice < 20 THEN 'PREEMPTED'
            WHEN dice < 110 THEN 'FAILED' WHEN dice < 150 THEN 'TIMEOUT'
            WHEN dice < 200 THEN 'CANCELLED by ' || (1000 + who)
            WHEN dice < 210 THEN 'OUT_OF_MEMORY' ELSE 'COMPLETED' END AS State,
       '0:0' AS ExitCode, iso(start_s - gap_s) AS Submit, Submit AS Eligible,
       iso(start_s) AS Start, iso(end_s) AS "End", run_s AS ElapsedRaw, '00:00:00' AS Suspended,
       720 AS TimelimitRaw, nodes AS NNodes, cpus AS AllocCPUS,
       format('billing={},cpu={},{}mem={}G,node={}', cpus, cpus,
              CASE WHEN gpu THEN 'gres/gpu:a100=1,gres/gpu=1,' ELSE '' END, 2 * cpus, nodes)
           AS AllocTRES,
       CASE WHEN wide THEN format('w[{:04d}-{:04d}]', (lane - 5200) * 4, (lane - 5200) * 4 + 3)
            ELSE format('{}{:04d}', CASE WHEN gpu THEN 'g' ELSE 'c' END, lane // 4) END AS NodeList,
       0 AS ConsumedEnergyRaw, 'run_' || (hash(first_i, 5) % 50) AS JobName
FROM placed ORDER BY start_s
"""
# Few jobs for so many node-days, all metered: each node runs one in each nine days.
_YEARS = """
SELECT i + 1 AS JobID, 'user' || hash(i, 1) % 2000 AS "User",
       'run_' || hash(i, 2) % 20 AS JobName,
       CASE hash(i, 3) % 8 WHEN 0 THEN 'FAILED' WHEN 1 THEN 'TIMEOUT' ELSE 'COMPLETED' END AS State,
       CAST(1600000000 + i // 5000 * 777600 + hash(i, 4) % 388800 AS BIGINT) AS Start,
       Start - 600 AS Submit, CAST(Start + 60 + hash(i, 5) % 388000 AS BIGINT) AS "End",
       16 * (1 + hash(i, 6) % 4) AS AllocCPUS, 'n' || i % 5000 AS NodeList,
       ("End" - Start) * (100 + 4 * AllocCPUS) AS ConsumedEnergyRaw
FROM range($rows) AS rows(i) ORDER BY Start
"""


def write(path: Path, rows: int, years: bool = False) -> None:
    with duckdb.connect() as db:
        db.execute("""CREATE MACRO iso(s) AS
                      strftime(make_timestamp(CAST(s AS BIGINT) * 1000000), '%Y-%m-%dT%H:%M:%S')""")
        query = _YEARS if years else _QUERY
        db.sql(query.replace("$rows", str(rows))).write_csv(str(path), sep="|")
