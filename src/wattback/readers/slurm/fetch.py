"""Runs Slurm's own read-only commands, and saves what they print for the readers."""

import os
import pwd
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import IO

from wattback.core import progress
from wattback.core.errors import InputError
from wattback.readers.slurm import database_rules, site_settings
from wattback.readers.slurm.sacct_columns import EXPORT

# One query at a time, each over a bounded window, spares the accounting database.
WINDOW = timedelta(days=2)
TIMEOUT_S = 900
_USE = ["TotalCPU", "TRESUsageInTot"]
# A user's own defaults, which would filter the output or change its form.
_IGNORED_VARIABLES = ("SACCT_", "SQUEUE_", "SCONTROL_", "SLURM_JSON", "SLURM_YAML")
_PRIVATE_DATA_WARNINGS = {
    "jobs": "Slurm has PrivateData=jobs and you are no operator, so other users' jobs are missing, "
    "and their nodes look idle.",
    "events": "Slurm has PrivateData=events and you are no operator, so nodes that were off or "
    "down look idle.",
    "reservations": "Slurm has PrivateData=reservations and you are no operator, so reserved "
    "nodes look idle.",
}


@dataclass(frozen=True)
class Fetched:
    """The files saved from Slurm, and what is known to be missing from them.

    Before `complete_since`, the database no longer holds all that happened. `partial` means that
    other users' jobs are hidden. `release` and `settings` are the controller's, as `Origin` keeps
    them.
    """

    files: list[Path]
    warnings: list[str]
    partial: bool
    complete_since: datetime
    release: str | None
    settings: tuple[tuple[str, str], ...] | None


def fetch(since: datetime, until: datetime, folder: Path) -> Fetched:
    """Save the period's jobs, events and reservations, and the nodes, as files in `folder`."""
    known = set(_run(["sacct", "--helpformat"], folder / "fields").read_text().split())
    fields = [name for name in (*EXPORT[:-1], *_USE, EXPORT[-1]) if name in known]
    jobs = folder / "sacct"
    for start, end in _windows(since, until):
        progress.tell(f"Asking Slurm for the jobs of {start:%Y-%m-%d}")
        options = ["--allusers", "--duplicates", "--parsable2", "--noconvert"]
        period = ["--starttime", _format_time(start), "--endtime", _format_time(end)]
        _run(["sacct", *options, *period, "--format", ",".join(fields)], jobs)
    controller = database_rules.read_settings(_ask(["scontrol", "show", "config"]))
    database = database_rules.database_settings(_ask(["sacctmgr", "show", "config"]))
    # sacct obeys slurmdbd.conf alone. slurm.conf is only a guess at that, where it cannot be read.
    private = database_rules.private_data(database or controller) & set(_PRIVATE_DATA_WARNINGS)
    hidden = private if private and not _is_operator(database or controller) else set()
    warnings = [warning for name, warning in _PRIVATE_DATA_WARNINGS.items() if name in hidden]
    if not database:
        warnings.append(
            "`sacctmgr show config` gave none of slurmdbd's settings, so records that it has "
            "purged or keeps private may be missing unnoticed."
        )
    files = [jobs]
    for name, command in _other_commands(since, until, controller.get("ClusterName")).items():
        if name in hidden:
            continue
        try:
            path = _run(command, folder / name)
        except InputError as error:
            warnings.append(f"Slurm's {name} could not be read, so they are left out: {error}")
        else:
            files += [path] if path.stat().st_size else []
    purged = _purged_before(database, since)
    warnings += [_purge_warning(records, cutoff) for records, cutoff in purged.items()]
    if steps_since := purged.pop("steps", None):
        _forget_use(jobs, fields, steps_since)
    complete_since = min(max([since, *purged.values()]), until)
    release = site_settings.newest_release(controller.get("SLURM_VERSION"))
    settings = site_settings.kept_settings(controller)
    return Fetched(files, warnings, "jobs" in hidden, complete_since, release, settings)


def _other_commands(since: datetime, until: datetime, cluster: str | None) -> dict[str, list[str]]:
    """Return the commands that list the period's events and reservations, and the nodes."""
    show = ["sacctmgr", "--parsable2", "show"]
    where = [f"Start={_format_time(since)}", f"End={_format_time(until)}"]
    # Unlike events, reservations default to those of every cluster in the database.
    if cluster:
        where.append(f"Cluster={cluster}")
    return {
        "events": [*show, "event", *where, "format=NodeName,Start,End,State,StateRaw,Reason"],
        "reservations": [*show, "reservation", *where, "format=Name,Start,End,NodeName,Flags"],
        "nodes": ["scontrol", "--all", "--oneliner", "show", "node"],
    }


def _ask(command: list[str]) -> str:
    """Return what a command prints, or nothing if it fails."""
    try:
        return call(command, TIMEOUT_S).decode(errors="replace")
    except InputError:
        return ""


def _is_operator(settings: Mapping[str, str]) -> bool:
    """Return whether PrivateData spares this user: root, SlurmUser, an operator or an admin."""
    uid = os.geteuid()
    if uid == 0 or settings.get("SlurmUser", "").endswith(f"({uid})"):
        return True
    try:
        user = pwd.getpwuid(uid).pw_name
    except KeyError:
        return False
    level = _ask(["sacctmgr", "-nP", "show", "user", f"name={user}", "format=Admin"])
    return "Operator" in level or "Administrator" in level


def _purged_before(settings: Mapping[str, str], since: datetime) -> dict[str, datetime]:
    """Return each kind of record that is gone for a part of the period, and until when."""
    now = datetime.now()
    return {
        records: cutoff.astimezone(UTC)
        for records, name in database_rules.PURGE_SETTINGS.items()
        if (cutoff := database_rules.kept_since(settings.get(name, ""), now)) and cutoff > since
    }


def _purge_warning(records: str, cutoff: datetime) -> str:
    effect = "unused energy before then is uncovered"
    if records == "steps":
        effect = "jobs that started before then take the assumed CPU and GPU load"
    return (
        f"Slurm has purged {records} from before {cutoff:%Y-%m-%d %H:%M} UTC "
        f"({database_rules.PURGE_SETTINGS[records]}), so {effect}. A regular `wattback import "
        "--slurm` keeps them."
    )


def _forget_use(jobs: Path, fields: Sequence[str], steps_since: datetime) -> None:
    """Blank the CPU and GPU use of jobs that may have lost their early steps.

    The steps that are left would pass for the whole job's use. Steps follow their job's row.
    """
    start = fields.index("Start")
    use = [fields.index(name) for name in _USE if name in fields]
    began_earlier = False
    rewritten = jobs.with_suffix(".rewritten")
    with jobs.open("rb") as lines, rewritten.open("wb") as output:
        for line in lines:
            values = line.split(b"|")
            if len(values) >= len(fields) and values[start].isdigit():
                if b"." not in values[0]:
                    began_earlier = int(values[start]) < steps_since.timestamp()
                if began_earlier:
                    values = [b"" if i in use else value for i, value in enumerate(values)]
            output.write(b"|".join(values))
    rewritten.replace(jobs)


def _windows(since: datetime, until: datetime) -> Iterator[tuple[datetime, datetime]]:
    while since < until:
        yield since, min(since + WINDOW, until)
        since += WINDOW


def _format_time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%S}"


def _run(command: list[str], output: Path) -> Path:
    """Append the command's output to a file."""
    with output.open("ab") as file:
        call(command, TIMEOUT_S, file)
    return output


def call(command: list[str], timeout_s: float, output: IO[bytes] | int = subprocess.PIPE) -> bytes:
    """Run one of Slurm's commands so that it reads times as UTC and prints epoch seconds."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(_IGNORED_VARIABLES)}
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
        output_lines = (
            (done.stderr or done.stdout or b"").decode(errors="replace").strip().splitlines()
        )
        cause = output_lines[-1] if output_lines else "no message"
        raise InputError(f"{command[0]} failed with status {done.returncode}: {cause}")
    return done.stdout or b""
