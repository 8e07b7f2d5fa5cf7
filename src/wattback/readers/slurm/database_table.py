"""A dump of slurmdbd's `<cluster>_job_table`, in which states and resources are numbers.

The names of a site's own resources, such as GPUs, come from `sacctmgr show tres` or a dump of
`tres_table`, given beside it.
"""

from collections.abc import Mapping, Sequence

from wattback.core.database import literal, scalar
from wattback.readers.intake import CERTAIN, Format, Intake, ReadOptions
from wattback.readers.slurm import translate
from wattback.readers.slurm.translate import whole
from wattback.readers.source import Source
from wattback.readers.tables import typed
from wattback.readers.tables.columns import Column
from wattback.readers.tables.rows import read_rows

_NUMBERED = r"(\d+=\d+,?)*"
COLUMNS = (
    *(Column(name, vital=True) for name in ("id_job", "time_start", "time_end")),
    *map(Column, ("id_array_job", "id_array_task", "het_job_id", "het_job_offset", "id_user")),
    *map(Column, ("account", "partition", "priority", "state", "timelimit")),
    *map(Column, ("time_submit", "time_eligible", "time_suspended")),
    *map(Column, ("nodes_alloc", "cpus_alloc", "cpus_req", "gres_alloc")),
    *(Column(name, free_text=True) for name in ("job_name", "nodelist")),
    Column("tres_alloc", free_text=True, shape=_NUMBERED),
)
_TRES_COLUMNS = (Column("id", "number", vital=True), Column("type", vital=True), Column("name"))
# Every site has these ids. Its own start at 1001.
_FIXED_TRES = {1: "cpu", 2: "mem", 3: "energy", 4: "node"}
_COPIED = {
    "JobName": "job_name",
    "UID": "id_user",
    "Account": "account",
    "Partition": "partition",
    "Priority": "priority",
    "Submit": "time_submit",
    "Eligible": "time_eligible",
    "Start": "time_start",
    "End": "time_end",
    "NNodes": "nodes_alloc",
    "AllocCPUS": "cpus_alloc",
    "ReqCPUS": "cpus_req",
}
# While a job is suspended, this column holds a date instead of a duration.
_SUSPENDED_S = f"CASE WHEN {whole('time_suspended')} < 1e9 THEN {whole('time_suspended')} END"
_FIELDS = {
    **{field: (column, f'"{column}"') for field, column in _COPIED.items()},
    "JobID": (
        "id_job",
        translate.job_id("id_job", "id_array_job", "id_array_task", "het_job_id", "het_job_offset"),
    ),
    "State": ("state", translate.state("state")),
    "TimelimitRaw": ("timelimit", whole("timelimit")),
    "Suspended": ("time_suspended", f"({_SUSPENDED_S} // 60) || ':' || ({_SUSPENDED_S} % 60)"),
    "AllocGRES": ("gres_alloc", "CASE WHEN contains(gres_alloc, 'gpu') THEN gres_alloc END"),
    # Published dumps often hold the nodes as a Python list.
    "NodeList": (
        "nodelist",
        r"""CASE WHEN regexp_matches(nodelist, '^\[([''"]|\]$)')
                 THEN regexp_replace(regexp_replace(nodelist[2:-2], '[''"]', '', 'g'),
                                     '[, ]+', ',', 'g').replace('None,assigned', 'None assigned')
                 ELSE nodelist END""",
    ),
}


def recognise(source: Source, options: ReadOptions) -> int:
    """Claim a dump of the job table, or the table of resource names that goes with it."""
    return CERTAIN if _has_jobs(source, options) or _has_names(source, options) else 0


def _has_jobs(source: Source, options: ReadOptions) -> bool:
    found = translate.columns_found(source, COLUMNS, options)
    return {"time_start", "time_end"} <= found and bool({"id_job", "tres_alloc"} & found)


def _has_names(source: Source, options: ReadOptions) -> bool:
    found = translate.columns_found(source, _TRES_COLUMNS, options)
    return found == {"id", "type", "name"} and all(
        name in source.head[:1000] for name in _FIXED_TRES.values()
    )


def read(sources: Sequence[Source], intake: Intake) -> None:
    """Add the dumps' jobs, naming their numbered resources from any table of names given."""
    names = dict(_FIXED_TRES)
    name_files = [source for source in sources if _has_names(source, intake.options)]
    for source in name_files:
        names |= _read_names(source, intake)
    fields = _FIELDS | {"AllocTRES": ("tres_alloc", _named_list(names))}
    for source in sources:
        if source in name_files:
            continue
        layout = typed.layout_of(source, COLUMNS, intake.options)
        sizes = ("tres_alloc", "cpus_alloc", "cpus_req", "nodes_alloc", "nodelist")
        remedy = "Dump all the columns of the job table."
        typed.require(source, set(layout.kept), ("time_start+time_end",), sizes, remedy=remedy)
        headers = {name: layout.headers[i].strip() for name, i in layout.kept.items()}
        blocks = read_rows(source, layout, intake)
        translate.add(source, blocks, headers, COLUMNS, fields, intake, layout.separator)
        if scalar(intake.db, "SELECT 1 FROM lists WHERE contains(listed, 'unnamed/') LIMIT 1"):
            intake.warnings.append(
                "The job table lists resources of the site's own by number (1001 and up), so its "
                "GPUs are not known. Give the output of `sacctmgr -P show tres` beside it."
            )


def _read_names(source: Source, intake: Intake) -> dict[int, str]:
    """Return the names of the site's own resources, by their ids."""
    layout = typed.layout_of(source, _TRES_COLUMNS, intake.options)
    typed.load(source, layout, _TRES_COLUMNS, intake)
    query = """SELECT TRY_CAST(id AS INTEGER) AS number, concat_ws('/', type, name) FROM typed
               WHERE number > 1000"""
    return dict(intake.db.execute(query).fetchall())


def _named_list(names: Mapping[int, str]) -> str:
    """Return SQL that turns `1=8,1001=2` into `cpu=8,gres/gpu=2`, without "no value" counts."""
    number = "TRY_CAST(split_part(item, '=', 1) AS INTEGER)"
    cases = " ".join(f"WHEN {key} THEN {literal(name)}" for key, name in names.items())
    return f"""array_to_string(list_transform(
        list_filter(string_split(tres_alloc, ','),
                    lambda item: TRY_CAST(split_part(item, '=', 2) AS DOUBLE) < 2 ** 63),
        lambda item: coalesce(CASE {number} {cases} END,
                              CASE WHEN {number} > 1000 THEN 'unnamed/' || {number} END,
                              split_part(item, '=', 1)) || '=' || split_part(item, '=', 2)), ',')"""


FORMAT = Format("slurmdbd", recognise, read)
