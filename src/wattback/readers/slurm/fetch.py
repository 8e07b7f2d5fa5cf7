"""Runs Slurm's own read-only commands, and saves what they print for the readers."""

import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import IO

from wattback import progress
from wattback.errors import InputError
from wattback.readers.slurm.sacct_columns import EXPORT

# One query at a time, each over a bounded window, spares the accounting database.
WINDOW = timedelta(days=2)
TIMEOUT_S = 900
_USE = ["TotalCPU", "TRESUsageInTot"]
# A user's own defaults, which would filter the output or change its form.
_RESHAPING = ("SACCT_", "SQUEUE_", "SCONTROL_", "SLURM_JSON", "SLURM_YAML")


@dataclass(frozen=True)
class Fetched:
    """Before `complete_since`, the database no longer holds all that happened."""

    files: list[Path]
    warnings: list[str]
    partial: bool
    complete_since: datetime


def fetch(since: datetime, until: datetime, folder: Path) -> Fetched:
    """Save the period's jobs, events and reservations, and the nodes, as files in `folder`."""
    known = set(_run(["sacct", "--helpformat"], folder / "fields").read_text().split())
    fields = [name for name in (*EXPORT[:-1], *_USE, EXPORT[-1]) if name in known]
    jobs = folder / "sacct"
    for start, end in _windows(since, until):
        progress.tell(f"Asking Slurm for the jobs of {start:%Y-%m-%d}")
        options = ["--allusers", "--duplicates", "--parsable2", "--noconvert"]
        period = ["--starttime", _spelt(start), "--endtime", _spelt(end)]
        _run(["sacct", *options, *period, "--format", ",".join(fields)], jobs)
    show = ["sacctmgr", "--parsable2", "show"]
    period = [f"Start={_spelt(since)}", f"End={_spelt(until)}"]
    extras = {
        "events": [*show, "event", *period, "format=NodeName,Start,End,State,Reason"],
        "reservations": [*show, "reservation", *period, "format=Name,Start,End,NodeName,Flags"],
        "nodes": ["scontrol", "--all", "--oneliner", "show", "node"],
    }
    files, warnings = [jobs], []
    for name, command in extras.items():
        try:
            path = _run(command, folder / name)
        except InputError as error:
            warnings.append(f"Slurm's {name} could not be read, so they are left out: {error}")
        else:
            files += [path] if path.stat().st_size else []
    hidden = _privacy_warnings(folder)
    return Fetched(files, warnings + hidden, partial=bool(hidden), complete_since=since)


def _privacy_warnings(folder: Path) -> list[str]:
    """With PrivateData, sacct shows an ordinary user their own jobs only, and says nothing."""
    try:
        config = _run(["scontrol", "show", "config"], folder / "config").read_text(errors="replace")
    except InputError:
        return []
    if any(line.startswith("PrivateData") and "jobs" in line for line in config.splitlines()):
        return [
            "Slurm has PrivateData=jobs: unless you are an operator, other users' jobs are "
            "missing, and their nodes look idle."
        ]
    return []


def _windows(since: datetime, until: datetime) -> Iterator[tuple[datetime, datetime]]:
    while since < until:
        yield since, min(since + WINDOW, until)
        since += WINDOW


def _spelt(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%S}"


def _run(command: list[str], output: Path) -> Path:
    """Append the command's output to a file."""
    with output.open("ab") as file:
        call(command, TIMEOUT_S, file)
    return output


def call(command: list[str], timeout_s: float, output: IO[bytes] | int = subprocess.PIPE) -> bytes:
    """Run one of Slurm's commands so that it reads times as UTC and prints epoch seconds."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(_RESHAPING)}
    env |= {"SLURM_TIME_FORMAT": "%s", "TZ": "UTC"}
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            env=env,
            timeout=timeout_s,
            check=False,
        )
    except FileNotFoundError:
        raise InputError(
            f"{command[0]} was not found. Run this on a host with Slurm's commands."
        ) from None
    except subprocess.TimeoutExpired:
        raise InputError(f"{command[0]} did not answer in {timeout_s} s. Try later.") from None
    if done.returncode:
        said = (done.stderr or done.stdout or b"").decode(errors="replace").strip().splitlines()
        cause = said[-1] if said else "no message"
        raise InputError(f"{command[0]} failed with status {done.returncode}: {cause}")
    return done.stdout or b""
