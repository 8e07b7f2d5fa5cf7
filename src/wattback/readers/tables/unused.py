"""Says which columns of a table no reader took, and how to use one that looks useful."""

import re
import shlex
from collections.abc import Mapping, Sequence

from wattback.readers.intake import Intake
from wattback.readers.tables.columns import key
from wattback.readers.tables.header import Layout

# Such a warning holds the user's headers. --anonymise knows it by these words.
OPENING = "Unused columns"
_MAX_NAMED = 12
# The fields of sacct that hold nothing to price, without case. People export them with the rest.
_SACCT_FIELDS = re.compile(
    "(ave|max|min)(cpu|disk|pages|rss|vmsize).*|tresusage.*|req.*|resv.*|reserv.*|planned.*"
    "|.*comment|associd|blockid|constraints|container|dbindex|derivedexitcode|exitcode|extra"
    "|failednode|flags|gid|group|layout|licenses|mcslabel|ntasks|qos(raw|req)?|reason|restarts"
    "|segmentsize|std(err|in|out)|(original)?sluid|submitline|uid|wckey(id)?|workdir"
)


def warning(table: str, headers: Sequence[str], advice: str = "") -> str:
    """Return the warning that names a table's unused headers, followed by any advice."""
    names = ", ".join(header[:60] for header in headers[:_MAX_NAMED])
    if len(headers) > _MAX_NAMED:
        names += f" and {len(headers) - _MAX_NAMED} more"
    return f"{OPENING} of {table}: {names}. {advice}".strip()


def headers_of(layout: Layout) -> list[str]:
    """Return the headers that the reader does not know. One that it knows but skips is left out."""
    pairs = zip(layout.headers, layout.columns, strict=True)
    return [header.strip() for header, column in pairs if key(header) and not column.name]


def _is_sacct_field(header: str) -> bool:
    """Return whether a header is one of sacct's fields that hold nothing to price.

    sacct spells its fields as one word with a capital, unlike a site's own `req_gpus`.
    """
    return header[0].isupper() and header.isalpha() and bool(_SACCT_FIELDS.fullmatch(key(header)))


def warn(
    table: str, layout: Layout, intake: Intake, hints: Mapping[str, tuple[str, str]] | None = None
) -> None:
    """Warn of the unused columns, if there are any but sacct's well-known fields.

    `hints` has, for some of the reader's columns, a pattern of the headers that may hold it, and
    what it means. The advice keeps the renames already given, so that it can be used as it is.
    """
    headers = headers_of(layout)
    found: dict[str, str] = {}
    for name, (pattern, _) in (hints or {}).items():
        likely = [h for h in headers if re.search(pattern, key(h)) and h not in found.values()]
        if likely and name not in layout.kept:
            found[name] = likely[0]
    headers = [h for h in headers if h in found.values() or not _is_sacct_field(h)]
    if not headers:
        return
    advice = ""
    if found and hints:
        guesses = " and ".join(f"{header} is {hints[name][1]}" for name, header in found.items())
        renames = {**intake.options.renames, **found}
        option = ",".join(f"{ours}={theirs}" for ours, theirs in renames.items())
        advice = f"If {guesses}, give --columns {shlex.quote(option)}"
    intake.warnings.append(warning(table, headers, advice))
