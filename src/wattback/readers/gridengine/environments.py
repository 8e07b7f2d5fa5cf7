"""Parallel environments, which decide whether a job's slots were all on the host that it names.

Their settings are not in the accounting file. They come from `qconf -sp`, or else are guessed
from their names, into the SQL table `sge_environments`.
"""

import re
from collections.abc import Sequence

from wattback.readers import lines
from wattback.readers.intake import Intake
from wattback.readers.source import Source

COMMAND = "for pe in $(qconf -spl); do qconf -sp $pe; done > pe.txt"
_ANY_NUMBER = 2**32  # of slots on one host
_ONE_HOST_NAMES = r"(?i)smp|thread|openmp|(^|[^a-z])omp($|[^a-z])|shared|shm|serial|local|single"

# A name counts only while no task of that environment has been seen on a second host.
_GUESSED = f"""
INSERT INTO sge_environments
SELECT pe, {_ANY_NUMBER}, false, true FROM sge_runs
WHERE pe NOT IN (SELECT pe FROM sge_environments) AND regexp_matches(pe, '{_ONE_HOST_NAMES}')
GROUP BY pe HAVING max(len(task_hosts)) IS NULL OR max(len(task_hosts)) = 1"""


def is_listing(source: Source) -> bool:
    """Return whether the file is what `qconf -sp` prints."""
    return any(re.match(r"pe_name\s+\S+$", line) for line in lines.first_lines(source, count=1))


def load(sources: Sequence[Source], intake: Intake) -> None:
    """Create `sge_environments` from these listings, and from the names in `sge_runs`.

    `host_slots` is how many slots a job gets on each host, if that is fixed. `sums_tasks` is
    whether a job's own record has its tasks' use too.
    """
    settings: dict[str, dict[str, str]] = {}
    for source in sources:
        own: dict[str, str] = {}
        for _, line in source.lines():
            key, value, *_ = [*line.split(), "", ""]
            if key == "pe_name":
                own = settings[value] = {}
                intake.rows[source.name] += 1
            own[key] = value.lower()
    intake.db.execute("""CREATE OR REPLACE TABLE sge_environments (
        pe VARCHAR, host_slots BIGINT, sums_tasks BOOLEAN, guessed BOOLEAN)""")
    intake.add_records(
        "sge_environments",
        (
            {
                "pe": name,
                "host_slots": _host_slots(own.get("allocation_rule", "")),
                "sums_tasks": own.get("control_slaves") == own.get("accounting_summary") == "true",
            }
            for name, own in settings.items()
        ),
    )
    intake.db.execute(_GUESSED)


def _host_slots(rule: str) -> int | None:
    if rule == "$pe_slots":
        return _ANY_NUMBER
    return int(rule) if re.fullmatch(r"[1-9][0-9]{0,5}", rule) else None
