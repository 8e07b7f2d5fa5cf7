"""What `kubectl get pods,nodes --all-namespaces -o json` prints."""

import re
from collections.abc import Iterator, Sequence

from wattback.core.database import literal, scalar
from wattback.core.errors import InputError
from wattback.readers import json_items
from wattback.readers.intake import CERTAIN, Format, Intake, ReadOptions
from wattback.readers.kubernetes import claims, objects, runs, sizes
from wattback.readers.kubernetes.objects import ContainerRun, Object
from wattback.readers.source import Source

_EXPORT = "kubectl get pods,nodes --all-namespaces -o json"


def recognise(source: Source, _: ReadOptions) -> int:
    """Claim a list of pods or nodes. YAML is claimed too, so that it gets a clear refusal."""
    pattern = r'\s*\{.*?"(apiVersion"\s*:\s*"v1|kind"\s*:\s*"(Pod|Node)(List)?)"|apiVersion: v1\n'
    return CERTAIN if re.match(pattern, source.head, re.DOTALL) else 0


def read(sources: Sequence[Source], intake: Intake) -> None:
    """Add the containers' runs as jobs, and the nodes with any outages that they are in."""
    if intake.options.renames:
        raise InputError(
            f"{sources[0].name}: --columns renames a table's columns, and a list of pods has none. "
            "Leave it out."
        )
    runs.begin(intake)
    claimed = claims.Claims()
    files = [_File(source, intake, claimed) for source in sources]
    for file in files:
        runs.add(intake, file.source.name, file.read())
    for file in files:
        runs.add(intake, file.source.name, file.runs_with_claims())
    cards = ({"node": node, "gpus": len(names)} for node, names in claimed.devices.items())
    intake.add_records("node_rows", cards)
    # A file does not say when it was made. Nodes listed apart tell that of a lone list of pods.
    lone = sum(file.pods > 0 for file in files) == 1
    for file in files:
        file.close(max(other.latest_s for other in files) if lone else file.latest_s)
    _warn(intake)
    runs.finish(intake)


class _File:
    """One listing that is being read. Its nodes and problems are added when it is closed."""

    def __init__(self, source: Source, intake: Intake, claimed: claims.Claims) -> None:
        self.source, self.intake, self.claimed = source, intake, claimed
        self.pods_with_claims: list[
            tuple[int, Object]
        ] = []  # pods whose claims may be listed later
        self.card_memory: list[dict[str, object]] = []
        self.pods, self.latest_s = 0, 0.0
        self.nodes: list[dict[str, object]] = []
        self.outages: list[dict[str, object]] = []
        self.problems: list[dict[str, object]] = []

    def read(self) -> Iterator[tuple[int, None, ContainerRun]]:
        """Yield the runs of its pods as `runs.add` takes them, but not of pods with claims."""
        name = self.source.name
        if not self.source.head.lstrip().startswith("{"):
            raise InputError(f"{name}: this is not JSON. Export it with `{_EXPORT}`.")
        for line, item in enumerate(json_items.items(self.source, "items"), 1):
            self.intake.rows[name] += 1
            place = {"file": name, "line": line}
            try:
                found = self._take(item, place)
            except objects.MALFORMED as error:
                cause = f"no {error}" if isinstance(error, KeyError) else str(error)
                reason = "it is not a pod or a node as Kubernetes writes them"
                self.problems.append(
                    place | {"action": "rejected", "reason": reason, "value": cause}
                )
            else:
                if found and item["spec"].get("resourceClaims"):
                    self.pods_with_claims.append((line, item))
                else:
                    yield from ((line, None, run) for run in found)
        if not self.intake.rows[name]:
            raise InputError(f"{name}: it holds no list of pods or nodes. Use `{_EXPORT}`.")

    def runs_with_claims(self) -> Iterator[tuple[int, None, ContainerRun]]:
        """Yield the runs that `read` held back, now that every claim is known."""
        for line, pod in self.pods_with_claims:
            yield from ((line, None, run) for run in objects.runs_of(pod, self.claimed))

    def _take(self, item: Object, place: dict[str, object]) -> list[ContainerRun]:
        """Return a pod's runs. A node or a claim is kept for later, and gives none."""
        # The API's own lists leave out their items' kind.
        kind = item.get("kind") or ("Pod" if "containers" in item["spec"] else "Node")
        found = []
        if kind == "Pod":
            found = list(objects.runs_of(item))
            self.pods += 1
        elif kind == "Node":
            row, outage = objects.node_row(item), objects.outage_of(item)
            self.nodes.append(place | row)
            self.card_memory.append({"node": row["node"], "mib": sizes.cards_of(item).memory_mib})
            if outage and outage.since_s:
                span = {"node": row["node"], "start_us": round(outage.since_s * 1e6)}
                self.outages.append(place | span | {"kind": outage.kind, "reason": outage.reason})
        elif kind in claims.KINDS:
            self.claimed.add(item)
        else:
            odd = {"action": "rejected", "reason": "it is no pod or node", "value": str(kind)}
            self.problems.append(place | odd)
            return []
        times = (run.end_s or run.start_s or 0 for run in found)
        self.latest_s = max(self.latest_s, objects.latest_s(item), *times)
        return found

    def close(self, now_s: float) -> None:
        """Add the nodes and problems, taking `now_s` for the moment at which it was listed."""
        intake = self.intake
        intake.db.execute(
            f"UPDATE runs SET seen_s = {literal(now_s)} WHERE file = {literal(self.source.name)}"
        )
        intake.add_records("node_rows", self.nodes)
        intake.add_records("card_memory", self.card_memory)
        now = {"end_us": round(now_s * 1e6)}
        intake.add_records("outage_rows", (row | now for row in self.outages))
        intake.add_records("problem_rows", self.problems)


def _warn(intake: Intake) -> None:
    """Warn of what a listing cannot show: deleted pods, earlier runs and other namespaces."""
    db = intake.db
    if not (namespaces := scalar(db, "SELECT count(DISTINCT namespace) FROM runs")):
        return
    intake.partial = True
    intake.warnings.append(
        "A list of pods lacks those already deleted, and any use that they measured. For the whole "
        "past, use --prometheus or `wattback record`."
    )
    if namespaces == 1:
        intake.warnings.append("The pods are all of one namespace. Was --all-namespaces left out?")
    if gone := scalar(
        db,
        """SELECT sum(gone) FROM (SELECT max(restarts) + 1 - count(DISTINCT start_s) AS gone
           FROM runs WHERE start_s NOTNULL GROUP BY uid, container) WHERE gone > 0""",
    ):
        intake.warnings.append(
            f"Kubernetes keeps a container's last two runs, so earlier ones ({gone:,}) are not "
            "priced."
        )


FORMAT = Format("kubernetes", recognise, read, ignores_renames=True)
