"""The pages that name people: each user's, each account's, and the operator's list of them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from wattback.core.text import counted, duration_in_words
from wattback.core.units import GIB
from wattback.levers.schedulers import KUBERNETES, PBS, SLURM
from wattback.publishing.notes import OWN_SHARE, SHARE_OF_ALL, LimitHit, Note, Notes, Request
from wattback.report.blocks import (
    Block,
    Bullets,
    Card,
    Cards,
    Cell,
    Column,
    Entry,
    Links,
    Report,
    Section,
    Table,
    Text,
)
from wattback.report.commands import advise
from wattback.report.commands.audit import text as audit_text
from wattback.report.formatting import carbon, energy, figure, money, percent, shortened
from wattback.report.site.shared import Remarks

_NOUNS = {"cpu": "CPUs", "memory": "memory", "gpu": "GPUs"}
_UNITS = {"cpu": "CPU-hours", "memory": "GiB-hours", "gpu": "GPU-hours"}
# What sets each request of a job.
_OPTIONS: dict[str | None, dict[str, str]] = {
    SLURM: {
        "cpu": "`sbatch --cpus-per-task` or `--ntasks`",
        "memory": "`sbatch --mem`",
        "gpu": "`sbatch --gres=gpu:N`",
        "time": "`sbatch --time`",
    },
    PBS: {
        "cpu": "`qsub -l select=1:ncpus=N`, or on Torque `-l nodes=1:ppn=N`",
        "memory": "`qsub -l select=1:mem=SIZE`, or on Torque `-l mem=SIZE`",
        "gpu": "`qsub -l select=1:ngpus=N`, or on Torque `-l nodes=1:gpus=N`",
        "time": "`qsub -l walltime=HH:MM:SS`",
    },
    KUBERNETES: {
        "cpu": "`resources.requests.cpu`",
        "memory": "`resources.requests.memory` and `resources.limits.memory`",
        "gpu": "the GPU count in `resources.limits`",
        "time": "`activeDeadlineSeconds`",
    },
}
_NOTABLY_UNUSED = 0.5  # the share from which a smaller request is suggested. It is our judgement.
_LIMITS_SHOWN, _USERS_SHOWN = 3, 200
_AVOIDABLE = (
    "Avoidable energy is an upper bound. It counts runs that failed or hit a limit, and the idle "
    "power of the CPUs and GPUs that other runs left unused."
)


def period(notes: Notes) -> str:
    """Return the notes' period, and how much of it the log covers."""
    return audit_text.period_covered(notes.audit)


def page(notes: Notes, key: str, name: str, months: pa.Table) -> Report:
    """Return the page of a `user` or an `account`. `months` are its rows of the statements."""
    note = (notes.users if key == "user" else notes.accounts).get(name)
    whose = f"{'' if key == 'user' else 'the account '}{shortened(name, 80)}"
    title = "Your jobs' energy" if key == "user" else "Your account's energy"
    context = f"{notes.audit.name}, {period(notes)}" if notes.audit.name else period(notes)
    rows = months.to_pylist()
    statements = _statements(rows)
    if not note:
        headline = f"The jobs of {whose}, month by month."
        return Report(Remarks(notes.audit.generated), title, headline, [statements])
    cost = "" if note.cost is None else f", which cost {money(note.cost, notes.audit.currency)}"
    blocks = [
        Section("What to look at", _findings(note), id="findings", role="titled"),
        Section("Limits that were hit", _limits(note, notes), id="limits", role="titled"),
        Section("What was held and used", _requests(note, notes), id="requests", role="titled"),
        _users(note, notes),
        statements,
    ]
    assumptions = (
        f"The cluster's energy is {audit_text.basis(notes.audit)}. A job is charged for its share "
        "of its nodes, and for its own load.",
        "A job that timed out may have saved its work, and a failure may not be its owner's doing.",
    )
    return Report(
        Remarks(notes.audit.generated, assumptions=assumptions),
        title,
        f"The jobs of {whose} took {energy(note.kwh)}{cost}.",
        blocks,
        context,
        opening=[Cards(list(_cards(note, notes, rows)))],
    )


def _cards(note: Note, notes: Notes, months: Sequence[Mapping[str, Any]]) -> Iterator[Card]:
    cooling = ", with cooling" if notes.audit.metrics.pue else ""
    yield Card("Energy", energy(note.kwh), f"at the nodes, in {counted(note.attempts, 'run')}")
    if note.cost is not None:
        yield Card("Cost", money(note.cost, notes.audit.currency), f"of these jobs alone{cooling}")
    for row in months:
        if row["month"] == notes.month and row["total"] != row["energy_cost"]:
            detail = "with a share of the cluster's other costs"
            detail += "; provisional" if row["status"] == "provisional" else ""
            total = f"{row['total']:,.2f} {row['currency'] or ''}".strip()
            yield Card("On the statement", total, detail)
    if note.co2_kg is not None:
        yield Card("Carbon", carbon(note.co2_kg), f"of CO2e{cooling}")
    if note.avoidable_kwh > 0:
        share = percent(note.avoidable_kwh / note.kwh)
        detail = f"{share}: failures, limits hit, and unused CPUs or GPUs"
        yield Card("Avoidable, at most", energy(note.avoidable_kwh), detail)


def _findings(note: Note) -> Iterator[Block]:
    if note.advice and note.advice.findings:
        yield from advise.findings(note.advice)


def _with_option(notes: Notes, resource: str) -> str:
    option = _OPTIONS.get(notes.scheduler, {}).get(resource)
    return f" with {option}" if option else ""


def _limits(note: Note, notes: Notes) -> Iterator[Block]:
    for resource, verb in (("time", "hit"), ("memory", "ran out of memory at")):
        if hits := [hit for hit in note.limits if hit.resource == resource]:
            parts = [f"{counted(h.runs, 'run')} {verb} {_limit(h)}" for h in hits[:_LIMITS_SHOWN]]
            if rest := sum(hit.runs for hit in hits[_LIMITS_SHOWN:]):
                parts.append(f"{rest:,} more {verb} other limits")
            yield Text(f"{'; '.join(parts)}. Ask for more{_with_option(notes, resource)}.")


def _limit(hit: LimitHit) -> str:
    noun = "a time limit" if hit.resource == "time" else "a limit"
    if not hit.amount:
        return f"{noun} that the log does not give"
    if hit.resource == "time":
        return f"{noun} of {duration_in_words(hit.amount)}"
    return f"{noun} of {figure(hit.amount / GIB)} GiB"


def _requests(note: Note, notes: Notes) -> Iterator[Block]:
    lines = [_request(request, notes) for request in note.requests]
    if lines and all(request.resource != "memory" for request in note.requests):
        lines.append("Memory: the log does not say how much was held.")
    yield Bullets(lines)


def _request(request: Request, notes: Notes) -> str:
    noun, unit = _NOUNS[request.resource], _UNITS[request.resource]
    label = noun[0].upper() + noun[1:]
    if not request.measured:
        return (
            f"{label}: {figure(request.held)} {unit} held. The log does not say how much was used."
        )
    share = request.unused / request.measured
    text = f"{label}: {figure(request.unused)} of {figure(request.measured)} {unit} unused"
    text += f" ({percent(share)}{', even at the peak' if request.resource == 'memory' else ''})."
    if (rest := request.held - request.measured) > 0.005 * request.held:
        text += f" The log has no measure for another {figure(rest)}."
    if share >= _NOTABLY_UNUSED:
        less = "less" if request.resource == "memory" else "fewer"
        text += f" Ask for {less}{_with_option(notes, request.resource)}."
    return text


def _owner_table(
    owners: Sequence[Note], notes: Notes, pages: Mapping[str, str] | None = None
) -> Table:
    currency = notes.audit.currency
    rows: list[list[Entry]] = [
        [
            Cell(shortened(note.name), href=pages[note.name] if pages else None),
            f"{note.attempts:,}",
            figure(note.kwh),
            figure(note.avoidable_kwh),
            None if note.cost is None else money(note.cost),
        ]
        for note in owners
    ]
    cost = Column("cost of all runs", detail=f", {currency}" if currency else "")
    return Table(["user", "runs", "kWh", "avoidable kWh, at most", cost], rows)


def _users(account: Note, notes: Notes) -> Section:
    rest = len(account.users) - _USERS_SHOWN
    blocks = [
        _owner_table(account.users[:_USERS_SHOWN], notes),
        Text(f"And {counted(rest, 'smaller user')}." if rest > 0 else "", "soft"),
    ]
    return Section("By user", blocks, _AVOIDABLE, id="users")


def _statements(rows: Sequence[Mapping[str, Any]]) -> Section:
    def amounts(name: str, text: str) -> list[Entry]:
        known = any(row[name] is not None for row in rows)
        return [("–" if r[name] is None else text.format(r[name])) if known else None for r in rows]

    columns = zip(
        [row["month"] for row in rows],
        [row["status"] for row in rows],
        [figure(row["kwh"]) for row in rows],
        amounts("energy_cost", "{:,.2f}"),
        amounts("total", "{:,.2f}"),
        [row["currency"] if row["total"] is not None else None for row in rows],
        strict=True,
    )
    headers: list[str | Column] = [
        "month",
        Column("status", "names"),
        "kWh",
        "cost of own use",
        "total cost",
    ]
    intro = "A provisional month may be incomplete, and may still change."
    if any(row["total"] != row["energy_cost"] for row in rows):
        intro = f"The total adds a share of the cluster's other costs, and any corrections. {intro}"
    table = Table([*headers, Column("", "names")], list(columns))
    return Section("Month by month", [table], intro, id="months", only="page")


def index(
    notes: Notes, pages: Mapping[str, str], links: Mapping[str, Mapping[str, str]], why_none: str
) -> Report:
    """Return the operator's page. `pages` are the users', and `links` are others, by heading."""
    worth = [notes.users[name] for name in notes.worth_writing_to]
    headline = why_none or "No user stands out as worth writing to."
    if worth:
        headline = (
            f"{counted(len(worth), 'user')} of {len(notes.users):,} "
            f"{'is' if len(worth) == 1 else 'are'} worth writing to. They might avoid up to "
            f"{energy(sum(note.avoidable_kwh for note in worth))}."
        )
    intro = (
        f"Each might avoid over {OWN_SHARE:.0%} of their own energy, and over {SHARE_OF_ALL:.1%} "
        f"of all jobs'. {_AVOIDABLE} Their folders have a `note.txt` to send. Nothing was sent."
    )
    blocks = [
        Section("Worth writing to", [_owner_table(worth, notes, pages)], intro, id="write-to"),
        *(Section(title, [Links(paths)]) for title, paths in links.items() if paths),
    ]
    warning = "These pages name people. Keep this folder off the web."
    remarks = Remarks(notes.audit.generated, warnings=(warning,))
    return Report(remarks, "For the operator", headline, blocks, period(notes))


def write_to_table(notes: Notes, folders: Mapping[str, str]) -> pa.Table:
    """Return a row for each user who is worth writing to, with the path of their note."""
    worth = [notes.users[name] for name in notes.worth_writing_to]
    amounts = ("kwh", "avoidable_kwh", "cost")
    return pa.table(
        {
            "user": pa.array(notes.worth_writing_to, pa.string()),
            **{n: pa.array([getattr(note, n) for note in worth], pa.float64()) for n in amounts},
            "note": pa.array([f"{folders[note.name]}/note.txt" for note in worth], pa.string()),
        }
    )
