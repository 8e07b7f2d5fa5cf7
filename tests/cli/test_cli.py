import csv as csv_module
import json
import os
import re
import signal
import subprocess
import sys
import time

import pyarrow.parquet as pq
import pytest

import wattback
from tests.support.helpers import EXAMPLE, at, cli, cli_process, close, csv

WHOLE = (
    "audit",
    EXAMPLE / "sacct.txt",
    "--cluster",
    EXAMPLE / "cluster.toml",
    "--outages",
    EXAMPLE / "outages.csv",
)


def test_json_has_the_contracts_keys():
    done = cli(*WHOLE, "--json", "--price", "0.5", "--carbon", "200")
    document = json.loads(done.stdout)
    totals = [document[key] for key in ("total_kwh", "facility_kwh", "cost", "co2_kg")]
    assert totals == close([2.095, 2.095, 1.0475, 0.419])
    assert len(document["lines"]) == 17
    for line in document["lines"].values():
        assert {"kwh", "measured_kwh", "attempts", "cpu_hours"} <= set(line)
    assert (document["outages"]["count"], document["outages"]["nodes"]) == (2, 2)
    assert [document["input"][key] for key in ("rows", "repaired", "rejected")] == [8, 0, 0]
    assert document["assumptions"]


def test_the_summary_leads_with_coverage_and_the_finding_in_any_locale():
    env = os.environ | {
        "LC_ALL": "C",
        "PYTHONUTF8": "0",
        "PYTHONCOERCECLOCALE": "0",
        "COLUMNS": "80",
    }
    lines = cli(*WHOLE, env=env).stdout.splitlines()
    assert "the log covers all" in lines[0]
    finding = " ".join(lines[2:4])
    assert re.match(r"Of about 2.1 kWh \(.*\), 46% went to completed jobs, 14% was lost", finding)
    assert len(lines) <= 24 and max(map(len, lines)) <= 80


def test_standard_input_and_the_list_of_problems():
    log = csv("start end cpus", (at(0), at(1), 1), ("\x1b[2J", at(1), 1))
    done = cli("audit", "-", "--problems", "--json", input=log)
    assert json.loads(done.stdout)["input"]["rejected"] == 1
    assert "standard input:3: rejected: start is not a time: ?[2J" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere.txt"], "nowhere.txt: cannot be read: No such file"),
        ([], "Name a log"),
        (["--slurm"], "needs --since"),
        ([EXAMPLE / "sacct.txt", "--format", "x"], "Choose from"),
        ([EXAMPLE / "sacct.txt", "--price", "cheap"], "--price"),
        ([EXAMPLE / "sacct.txt", "--html", EXAMPLE / "sacct.txt" / "x"], "cannot be written"),
        ([EXAMPLE / "sacct.txt", "--columns", "start=nothing"], "no column 'nothing'"),
    ],
)
def test_bad_input_is_one_line_and_status_2(arguments, message):
    done = cli("audit", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_a_process_reads_its_pipe_and_exits_with_the_status():
    done = cli_process("audit", "-", "--json", input=csv("start end cpus", (at(0), at(1), 1)))
    assert (done.returncode, json.loads(done.stdout)["input"]["rows"]) == (0, 1)
    done = cli_process("audit", "nowhere.txt")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


def test_tables_keep_names_as_text(write, tmp_path):
    log = write("log.csv", csv("start end cpus user", (at(0), at(1), 1, "=cmd()")))
    cli("audit", log, "--tables", tmp_path / "t", "--per-attempt", check=True)
    with (tmp_path / "t/attempts.csv").open() as file:
        assert next(csv_module.DictReader(file))["user"] == "'=cmd()"
    cli("audit", log, "--tables", tmp_path / "t", "--table-format", "parquet", check=True)
    assert pq.read_table(tmp_path / "t/by_user.parquet")["user"].to_pylist() == ["=cmd()"]


def test_anonymise_leaves_no_name_anywhere(write, tmp_path):
    names = ("secretuser", "secretaccount", "secretqueue", "secretname", "secretnode")
    rows = [(1, at(n), at(n + 1), 1, "failed", *names) for n in range(3)] + [
        (2, "secret", at(1), 1, "failed", *names)
    ]
    log = write("secret.csv", csv("job start end cpus state user account queue name nodes", *rows))
    cluster = write("c.toml", "[[nodes]]\nnames = 'secretnode'\nkind = 'secretkind'")
    out = tmp_path / "out"
    done = cli(
        "audit",
        log,
        "--cluster",
        cluster,
        "--anonymise",
        "--json",
        "--problems",
        "--per-attempt",
        "--tables",
        out,
        "--html",
        out / "r.html",
    )
    assert json.loads(done.stdout)["tables"]["loops"][0]["user"] == "user-1"
    for text in (
        done.stdout,
        done.stderr,
        *(path.read_text(encoding="utf-8") for path in out.iterdir()),
    ):
        assert "secret" not in text


def test_init_never_overwrites_unasked(write, tmp_path):
    mine = write("cluster.toml", "mine")
    assert cli("init", EXAMPLE / "sacct.txt", cwd=tmp_path).returncode == 2
    assert mine.read_text() == "mine"
    cli("init", EXAMPLE / "sacct.txt", "--force", cwd=tmp_path, check=True)
    assert "n[1-3]" in mine.read_text()


def test_help_imports_nothing_heavy():
    heavy = {"duckdb", "pyarrow", "numba", "rich"}
    code = f"import sys, wattback.cli.app as a; a.build(); print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_demo_is_seeded_and_finds_what_was_planted(tmp_path):
    result = wattback.demo(tmp_path / "a")
    done = cli_process("demo", "-o", tmp_path / "b")
    assert done.stdout.startswith("Generated data.") and "would have saved" in done.stdout
    assert "Jobs fail on cn07" in done.stdout
    assert "Generated data" in (tmp_path / "b/report.html").read_text(encoding="utf-8")
    first, second = ((tmp_path / name / "generated-sacct.txt").read_bytes() for name in "ab")
    assert first == second
    assert (result.input.repaired, result.input.rejected) == (0, 0)
    assert result.tables["loops"].to_pylist()[0]["name"] == "finetune"
    nodes = [node for node in result.tables["by_node"].to_pylist() if node["attempts"] > 50]
    assert max(nodes, key=lambda node: node["failure_rate"])["node"] == "cn07"


def test_no_output_replaces_an_input(write, tmp_path):
    text = (EXAMPLE / "sacct.txt").read_text()
    log = write("logs/by_user.csv", text)
    for arguments in (
        ("audit", log, "--html", log),
        ("audit", log.parent, "--tables", tmp_path / "logs" / ".." / "logs"),
        ("init", log, "-o", log, "--force"),
    ):
        done = cli(*arguments)
        assert (done.returncode, "one of the inputs" in done.stderr) == (2, True)
    assert (log.read_text(), len(list(log.parent.iterdir()))) == (text, 1)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1|COMPLETED|2026-03-02T00:00:00|2026-03-02T00:00:00|4|n1", "The jobs ran for no time"),
        ("1|PENDING|Unknown|Unknown|4|None assigned", "No job started"),
    ],
)
def test_a_log_that_spans_no_time_says_why(write, row, cause):
    log = write("log.txt", f"JobID|State|Start|End|AllocCPUS|NodeList\n{row}\n")
    assert cause in cli("audit", log).stdout


def test_an_import_counts_once_and_audits_like_its_log(tmp_path):
    given = [EXAMPLE / "sacct.txt", "--outages", EXAMPLE / "outages.csv", "-o", tmp_path / "h"]
    assert "0 known already" in cli("import", *given).stdout
    assert json.loads(cli("import", *given, "--json").stdout)["added"] == 0
    done = cli("audit", tmp_path / "h", "--cluster", EXAMPLE / "cluster.toml", "--json")
    assert json.loads(done.stdout)["total_kwh"] == pytest.approx(2.095)


def test_a_narrow_terminal_keeps_every_figure():
    lines = cli(*WHOLE, env=os.environ | {"COLUMNS": "40"}).stdout.splitlines()
    assert max(map(len, lines)) <= 40 and "…" not in "".join(lines)
    assert ["Node", "failure", "0.2", "9.5%", "1"] in [line.split() for line in lines]


@pytest.mark.parametrize(("environment", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_no_color(environment, coloured):
    env = {"FORCE_COLOR": "1", "TERM": "xterm"} | environment
    assert bool(re.search(r"\x1b\[[39]\dm", cli(*WHOLE, env=env).stdout)) == coloured


@pytest.mark.parametrize("form", [(), ("--json",)])
def test_a_closed_pipe_is_no_error_to_print(form):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "wattback", *WHOLE, *form]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    # A slow run also prints its progress.
    assert not re.search("(?i)error|exception|traceback|pipe|wattback:", done.stderr), done.stderr


def test_the_shell_completes_options():
    asked = {"COMP_WORDS": "wattback audit --tab", "COMP_CWORD": "2"}
    done = cli(env=os.environ | asked | {"_WATTBACK_COMPLETE": "complete_bash"})
    assert done.stdout.split() == ["--tables", "--table-format"]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_leaves_no_traceback_and_no_scratch(tmp_path, number, status):
    with subprocess.Popen(
        [sys.executable, "-m", "wattback", "audit", "-"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        # It copies standard input into its scratch folder, and waits there.
        while process.poll() is None and not any(tmp_path.glob("wattback-*/*")):
            time.sleep(0.05)
        process.send_signal(number)
        assert (process.wait(60), process.stderr.read()) == (status, b"")
    assert list(tmp_path.iterdir()) == []
