"""The waits of a rescheduled baseline against the log's, on the part that no rule was learnt from.

python benchmarks/truth_waits.py [DATA]
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from public import DATA, LOGS

from wattback.commands import inputs
from wattback.simulation import closeness
from wattback.simulation.run import prepare, simulate
from wattback.simulation.scenario import Scenario
from wattback.simulation.site_rules.learning import for_rescheduling

NAMES = {"mason": "Mason", "ricc": "RICC", "thetagpu": "ThetaGPU", "kestrel": "Kestrel"}


def rows(data: Path) -> Iterator[tuple[str, str]]:
    """Yield each log's figures. `data` is the folder that holds `jobs`."""
    for key, name in NAMES.items():
        source, columns, nodes = LOGS[key]
        with tempfile.TemporaryDirectory() as folder:
            cluster = Path(folder, "cluster.toml")
            cluster.write_text(f"[[nodes]]\n{nodes}\n")
            given = {"cluster": cluster, "columns": columns}
            with inputs.opened((data / "jobs" / source,), given) as (history, settings):
                workload, later = for_rescheduling(prepare(history, settings))
        found = closeness.of(workload, simulate(workload, Scenario(reschedule=True)), later)
        yield (
            f"{name}'s logged waits, last 40%, rescheduled",
            f"mean {found.mean_ratio:.2f}× ({found.mean_wait_s / 3_600:.1f} h against "
            f"{found.logged_mean_wait_s / 3_600:.1f}); 95th percentile "
            f"{found.p95_wait_s / found.logged_p95_wait_s:.2f}×; {found.near_weeks} of "
            f"{len(found.weeks)} weeks within 2×",
        )


if __name__ == "__main__":
    for row in rows(Path(sys.argv[1]) if sys.argv[1:] else DATA.parent):
        print(*row, sep=": ", flush=True)
