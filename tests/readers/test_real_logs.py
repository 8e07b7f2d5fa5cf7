"""Public logs against the totals that their SOURCE.md files give."""

import csv
import io
import tomllib
from datetime import UTC, datetime

import pytest

import wattback
from tests.support.helpers import close, pluck, read_history


def to_cents(value):
    return pytest.approx(value, abs=0.006)


def test_kabre_meets_its_totals_and_estimates_its_blanks(data):
    result = wattback.audit(data / "jobs/slurm-kabre-energy/sacct.csv.gz")
    totals = {
        "completed": (2_106_220.77, 12_452_571_237),
        "failed": (1_687_212.55, 12_847_554_346),
        "cancelled": (1_362_570.15, 2_839_620_882),
        "timed_out": (2_243_465.10, 3_930_848_333),
    }
    for name, (cpu_hours, joules) in totals.items():
        assert result.lines[name].cpu_hours == to_cents(cpu_hours)
        assert result.lines[name].measured_kwh == close(joules / 3.6e6)
    counts = {name: line.attempts for name, line in result.lines.items()}
    counts["cancelled"] += result.coverage.never_started
    assert [counts[name] for name in totals] == [9237, 18_156, 2111, 872]
    timed_out = result.lines["timed_out"]
    # The blank time-outs held 752,159 CPU-hours, and no partition draws under 0.3 W a CPU.
    assert timed_out.kwh - timed_out.measured_kwh > 752_159 * 0.3 / 1000
    assert any("estimated" in warning for warning in result.warnings)
    assert (result.input.rows, result.input.rejected) == (30_376, 0)


def test_buffalo_meets_its_totals_and_its_first_eight_days_are_not_idle(data):
    result = wattback.audit(data / "jobs/slurm-xdmod-ub/pozidriv.log.gz")
    totals = {
        "completed": (10_134, 57_076.25),
        "failed": (1007, 416.18),
        "cancelled": (468 - 419, 5342.55),
        "timed_out": (9, 8992.56),
        "preempted": (86, 156.74),
    }
    for name, (jobs, hours) in totals.items():
        assert (result.lines[name].attempts, result.lines[name].cpu_hours) == (
            jobs,
            to_cents(hours),
        )
    assert (result.input.rows, result.coverage.never_started, result.coverage.users) == (
        11_704,
        419,
        18,
    )
    for day in result.tables["by_day"].to_pylist()[:8]:
        assert day["idle_kwh"] == day["stranded_kwh"] == 0 < day["uncovered_kwh"]


def test_google_meets_its_totals_and_the_gap_is_not_idle(data):
    result = wattback.audit(data / "jobs/google-2011")
    states = {
        row["state"]: (row["attempts"], row["cpu_hours"])
        for row in result.tables["by_outcome"].to_pylist()
    }
    totals = {
        "EVICT": (4334 + 1899, 61.59 + 49.09),
        "FAIL": (581 + 258_162, 8.04 + 1701.73),
        "FINISH": (43_237 + 53_597, 229.83 + 400.31),
        "KILL": (10_433 + 41_251, 58.68 + 509.19),
    }
    for state, (attempts, hours) in totals.items():
        assert states[state] == (attempts, pytest.approx(hours, abs=0.011))
    assert states["RUNNING"][0] == 131_409 + 30_032
    assert (result.outages.failures, result.outages.failed_nodes) == (8957, 5141)
    assert result.coverage.since == datetime(2011, 5, 1, 23, tzinfo=UTC)
    assert (result.coverage.until - result.coverage.since).total_seconds() == close(
        1_203_287.307421 - 600
    )
    # Even if every machine had idled through all of part 0, at the highest idle watts:
    assert result.group_kwh("unused") < 12_583 * 0.144 * 83.6 / 60
    assert result.input.rejected == 0


def test_googles_machine_table_alone(data):
    result = wattback.audit(data / "jobs/google-2011/machine_events")
    assert (result.outages.count, result.outages.nodes, result.coverage.nodes_listed) == (
        8957,
        5141,
        12_583,
    )
    assert result.lines["idle"].kwh == 0


def test_the_forms_of_one_history_agree(data, tmp_path, write):
    lab = data / "jobs/slurm-lab"

    def facts(path, **options):
        history = read_history([path], tmp_path, **options)
        assert "rejected" not in pluck(history.problems, "action")
        names = [
            "job",
            "task",
            "user",
            "account",
            "queue",
            "outcome",
            "submit_us",
            "start_us",
            "nodes",
            "limit_s",
        ]
        # The exports were taken seconds apart, so open jobs differ in when they were last seen.
        ended = [a for a in history.attempts if a["outcome"] not in ("running", "pending")]
        ran = [a for a in history.attempts if a["ran"]]
        return (
            pluck(history.attempts, *names),
            pluck(ended, "end_us", "run_s"),
            pluck(ran, "cpus", "gpus", "memory_bytes"),
        )

    expected = facts(lab / "sacct-short-X-delim.txt")
    assert len(expected[0]) == 64
    for form in ["all.txt", "short.txt", "short-p.txt", "short-X.txt", "short-X-epoch.txt"]:
        assert facts(lab / f"sacct-{form}") == expected, form
    assert facts(lab / "sacct.json") == expected
    assert facts(lab / "sacct-short-X-berlin.txt", timezone="Europe/Berlin") == expected
    saved = io.StringIO()
    text = (lab / "sacct-short-X-delim.txt").read_text(encoding="utf-8")
    csv.writer(saved).writerows(line.split("\x1f") for line in text.rstrip("\n").split("\n"))
    assert facts(write("saved.csv", saved.getvalue())) == expected


def test_an_export_without_duplicates_is_warned_of(data):
    def warned(name):
        return any(
            "--duplicates" in w for w in wattback.audit(data / "jobs/slurm-lab" / name).warnings
        )

    assert warned("sacct-short-X-noD.txt") and not warned("sacct-short-X.txt")


@pytest.mark.parametrize(
    "name", ["scontrol-node.txt", "scontrol-node-o.txt", "sinfo.json", "slurm.conf"]
)
def test_the_forms_of_one_inventory_agree(data, name):
    groups = tomllib.loads(wattback.init(data / "jobs/slurm-lab" / name))["nodes"]
    assert [(g["names"], g["cpus"], g["memory_gb"], g.get("gpus")) for g in groups] == [
        ("cn[01-06]", 4, 15.625, None),
        ("gpu01", 4, 15.625, 2),
    ]


@pytest.mark.parametrize(
    ("name", "rows", "nodes"),
    [
        ("slurm-argo-scontrol/scontrol_show_node.txt", 151, 151),
        ("slurm-lab/sinfo-N-l.txt", 13, 7),
        ("slurm-format-samples/meta-sinfo-all.txt", 4, 3),
        ("slurm-format-samples/fixedwidth-elapsed.txt.gz", 10_087, 0),
        ("slurm-format-samples/meta-sacct-all-columns.txt", 1, 0),
        ("slurm-uio-fox/sacct_output.txt", 301, 0),
        ("slurm-uio-fox/slurm-sacct.csv.gz", 876, 0),
        ("slurm-lab/sacctmgr-event.txt", 44, 0),
        ("slurm-lab/sacctmgr-event-tres.txt", 44, 0),
    ],
)
def test_every_row_is_read(data, tmp_path, name, rows, nodes):
    history = read_history([data / "jobs" / name], tmp_path)
    assert (history.rows, len(history.nodes)) == (rows, nodes)
    assert "rejected" not in pluck(history.problems, "action")


@pytest.mark.parametrize(
    ("name", "lacks"),
    [
        ("slurm-format-samples/beluga-sacct-parsable.txt", "AllocCPUS"),
        ("slurm-format-samples/meta-sacct-midnight.txt", "AllocCPUS"),
        ("slurm-format-samples/fixedwidth-state.txt", "Elapsed"),
        ("slurm-lab/sacct-default.txt", "Elapsed"),
        ("slurm-lab/squeue.txt", "end"),
        ("slurm-lab/squeue.json", "time.end"),
        ("slurm-uio-fox/sinfo_node_output.txt", "Start"),
    ],
)
def test_files_that_support_no_figure_name_what_they_lack(data, name, lacks):
    with pytest.raises(wattback.InputError, match=f"(?i)missing columns.*{lacks}"):
        wattback.audit(data / "jobs" / name)
