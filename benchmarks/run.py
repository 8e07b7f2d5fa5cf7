"""Measures the audit's CPU time, memory and scratch disk, beside its rivals, in one run.

python benchmarks/run.py [CASE...] [--scale 0.1] [--data DIR]
"""

import argparse
import contextlib
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import google_trace
import sacct_log

RIVALS = Path(__file__).with_name("rivals.py")
# Events or sacct rows, and usage rows.
CASES = {
    "google-10m": (10_000_000, 0),
    "sacct-1m": (1_000_000, 0),
    "sacct-years": (500_000, 0),
    "google-144m": (144_000_000, 0),
    "usage-100m": (10_000_000, 100_000_000),
}


@dataclass(frozen=True)
class Cost:
    cpu_s: float
    wall_s: float
    memory_gb: float
    scratch_gb: float
    output: str


def measure(*arguments: object) -> Cost:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as output:
        began, most = time.monotonic(), 0
        command = [sys.executable, *map(str, arguments)]
        child = subprocess.Popen(
            command, stdout=output, stderr=subprocess.DEVNULL, env=os.environ | {"TMPDIR": scratch}
        )
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            with contextlib.suppress(FileNotFoundError):
                most = max(
                    most, sum(path.stat().st_blocks * 512 for path in Path(scratch).rglob("*"))
                )
            time.sleep(0.25)
        child.returncode = os.waitstatus_to_exitcode(ended[1])
        if child.returncode:
            raise SystemExit(f"This failed: {' '.join(command)}")
        output.seek(0)
        use = ended[2]
        return Cost(
            use.ru_utime + use.ru_stime,
            time.monotonic() - began,
            use.ru_maxrss * 1024 / 1e9,
            most / 1e9,
            output.read(),
        )


def generate(case: str, scale: float, source: Path) -> None:
    rows, usage_rows = (round(count * scale) for count in CASES[case])
    draft = source.with_name(f"{source.name}.draft")
    if case.startswith("sacct"):
        sacct_log.write(draft, rows, years=case == "sacct-years")
    else:
        google_trace.write(draft, rows, usage_rows)
    draft.rename(source)


def report(case: str, source: Path) -> None:
    floor = measure(RIVALS, "floor", source)
    audit = measure("-m", "wattback", "audit", source, "--json")
    result = json.loads(audit.output)
    rows = result["input"]["rows"]
    print(
        f"{case}: {rows:,} rows; floor {floor.cpu_s:.1f} CPU s; audit {audit.cpu_s:.1f} CPU s "
        f"({audit.cpu_s / floor.cpu_s:.2f}× the floor, {audit.cpu_s / rows * 1e6:.2f} µs a row), "
        f"{audit.wall_s:.0f} s wall, {audit.memory_gb:.2f} GB, {audit.scratch_gb:.2f} GB of "
        "scratch",
        flush=True,
    )
    if case == "google-10m":
        rival = measure(RIVALS, "pandas", source)
        theirs, ours = (
            json.loads(rival.output)["completed_kwh"],
            result["lines"]["completed"]["kwh"],
        )
        if not math.isclose(theirs, ours, rel_tol=1e-6):
            raise SystemExit(f"pandas has {theirs} completed kWh, and the audit {ours}")
        print(
            f"  pandas: {rival.cpu_s:.1f} CPU s, {rival.memory_gb:.2f} GB; the audit takes "
            f"{audit.cpu_s / rival.cpu_s:.2f}× that",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument(
        "--data", type=Path, default=Path("bench-data"), help="kept for the next run"
    )
    parser.add_argument("--generate-only", action="store_true")
    args = parser.parse_args()
    args.data.mkdir(parents=True, exist_ok=True)
    for case in args.cases or CASES:
        source = args.data / f"{case}-x{args.scale:g}"
        if args.generate_only:
            if not source.exists():
                generate(case, args.scale, source)
            continue
        # In a process of its own: a child's peak memory starts from its parent's.
        measure(__file__, case, "--scale", args.scale, "--data", args.data, "--generate-only")
        report(case, source)


if __name__ == "__main__":
    main()
