"""Settles what Slurm's inventory and node events can tell only together with the jobs."""

from wattback.core.database import literal, scalar
from wattback.history import hostlist
from wattback.readers.intake import Intake

_FILE_AND_LINE = "{'file': file, 'line': line} AS place"
_JOB_NODES = """
CREATE OR REPLACE VIEW job_nodes AS
SELECT unnest(coalesce(job_rows.nodes, hostlists.nodes)) AS node, start_us, end_us
FROM job_rows LEFT JOIN hostlists USING (hostlist) WHERE ran"""


def finish(intake: Intake) -> None:
    """Correct the staged rows. Most logs need none of this, and then nothing is computed."""
    steps = [
        (table, step)
        for table, where, step in (
            ("slurm_nodes", "is_future", _add_future_nodes_in_use),
            ("slurm_nodes", "cards_per_gpu < 1", _size_mig_instances),
            ("slurm_events", "is_future", _drop_events_of_future_nodes),
            ("slurm_events", "is_drained_and_off AND end_us NOTNULL", _keep_undrained_nodes_off),
        )
        if _has_rows(intake, table, where)
    ]
    if not steps:
        return
    tables = {"job_rows", "node_rows", *(table for table, _ in steps)} - {"slurm_events"}
    lists = (f"SELECT hostlist, {_FILE_AND_LINE} FROM {table}" for table in sorted(tables))
    hostlist.expand(intake.db, " UNION ALL ".join(lists))
    intake.db.execute(_JOB_NODES)
    for _, step in steps:
        step(intake)


def _has_rows(intake: Intake, table: str, where: str) -> bool:
    exists = f"SELECT 1 FROM duckdb_tables() WHERE table_name = {literal(table)}"
    return bool(
        scalar(intake.db, exists)
        and scalar(intake.db, f"SELECT 1 FROM {table} WHERE {where} LIMIT 1")
    )


def _add_future_nodes_in_use(intake: Intake) -> None:
    """Add the FUTURE nodes that ran a job. Any other is only a name for hardware to come."""
    intake.db.execute("""
        CREATE TABLE future_nodes AS
        SELECT * EXCLUDE (hostlist, nodes, cards_per_gpu, is_future), unnest(nodes) AS node
        FROM slurm_nodes JOIN hostlists USING (hostlist) WHERE is_future""")
    used = intake.add("node_rows", "FROM future_nodes SEMI JOIN job_nodes USING (node)")
    if unused := scalar(intake.db, "SELECT count(*) FROM future_nodes") - used:
        intake.assumptions.append(
            f"Nodes in the state FUTURE that ran no job are not yet hardware ({unused:,})."
        )


def _drop_events_of_future_nodes(intake: Intake) -> None:
    """Drop the outages of FUTURE nodes that are in no inventory and ran no job."""
    intake.db.execute("""
        DELETE FROM outage_rows WHERE (file, line) IN (
            SELECT (file, line) FROM slurm_events ANTI JOIN job_nodes USING (node)
            ANTI JOIN (SELECT unnest(coalesce(hostlists.nodes, [node])) AS node
                       FROM node_rows LEFT JOIN hostlists USING (hostlist)) USING (node)
            WHERE is_future)""")


def _size_mig_instances(intake: Intake) -> None:
    """Scale the GPUs of jobs on MIG nodes from instances to cards.

    Unless accounting tracks their types, MIG instances are logged as if they were cards.
    """
    resized = scalar(
        intake.db,
        """
        WITH sizes AS (
            SELECT node, min(cards_per_gpu) AS cards_per_gpu
            FROM (SELECT unnest(nodes) AS node, cards_per_gpu
                  FROM slurm_nodes JOIN hostlists USING (hostlist)) GROUP BY node
        ), means AS (
            SELECT hostlist, avg(coalesce(cards_per_gpu, 1)) AS cards_per_gpu
            FROM (SELECT hostlist, unnest(nodes) AS node FROM hostlists)
            LEFT JOIN sizes USING (node) GROUP BY hostlist
        )
        UPDATE job_rows SET gpus = gpus * cards_per_gpu FROM means
        WHERE job_rows.hostlist = means.hostlist AND cards_per_gpu < 1
          AND gpus >= 1 AND gpus = floor(gpus) AND gpu_model IS NULL""",
    )
    if resized:
        intake.assumptions.append(
            "On a node with MIG, a GPU of no stated type is an instance of that node's mean size "
            f"({resized:,} jobs)."
        )


def _keep_undrained_nodes_off(intake: Intake) -> None:
    """Add an outage for each node that stayed off after its drain was lifted.

    Lifting the drain of a node that is off closes its event, but does not switch it on.

    Waking a drained node begins another event. So one that ends with none to follow leaves the node
    off until its next job or event. If that event is a new power-down, somebody woke the node at a
    time that is not logged, and it is left as on.
    """
    added = intake.add(
        "outage_rows",
        """
        WITH span AS (
            SELECT min(start_us) AS first_us, max(greatest(start_us, end_us)) AS last_us
            FROM job_rows WHERE ran AND (hostlist IS NOT NULL OR nodes IS NOT NULL)
        ), activity AS (
            SELECT node, start_us AS seen_us, bool_or(is_off) AS powers_down
            FROM (SELECT node, start_us, is_off FROM slurm_events
                  UNION ALL SELECT node, start_us, false FROM job_nodes)
            WHERE start_us IS NOT NULL GROUP BY ALL
        )
        SELECT file, line, ended.node, ended.end_us AS start_us,
               coalesce(seen_us, last_us) AS end_us, 'off' AS kind,
               'still off after its drain was lifted' AS reason
        FROM (FROM slurm_events, span WHERE is_drained_and_off AND end_us >= first_us) ended
        ASOF LEFT JOIN activity ON ended.node = activity.node AND ended.end_us <= seen_us
        WHERE powers_down IS NOT TRUE AND coalesce(seen_us, last_us) > ended.end_us""",
    )
    if added:
        intake.assumptions.append(
            "A node whose drain was lifted while it was off stayed off until its next job or "
            f"event ({added:,})."
        )
