"""Runs Slurm's commands, and turns their failures into `ClusterError`."""

from collections.abc import Callable, Sequence

from wattback.core.errors import InputError
from wattback.live.adapter import ClusterError, Node
from wattback.live.slurm.nodes import SlurmNode, read_config, read_nodes, read_records

TIMEOUT_S = 60


class Client:
    """Reads and changes a cluster through `run`, which takes a command and a time-out."""

    def __init__(self, run: Callable[[list[str], float], bytes]) -> None:
        self._run = run

    def call(self, *command: str) -> bytes:
        """Return what a command prints."""
        try:
            return self._run(list(command), TIMEOUT_S)
        except InputError as error:
            raise ClusterError(str(error)) from None

    def show(self, *what: str) -> str:
        """Return what `scontrol show` prints, with one record to a line."""
        shown = self.call("scontrol", "--all", "--local", "--oneliner", "show", *what)
        return shown.decode(errors="replace")

    def settings(self) -> tuple[dict[str, str], list[dict[str, str]]]:
        """Return the cluster's configuration, and each partition's."""
        config = read_config(self.show("config"))
        if not config.get("ClusterName"):
            raise ClusterError("`scontrol show config` names no cluster")
        return config, read_records(self.show("partition"))

    def nodes(self, names: Sequence[str]) -> list[SlurmNode]:
        """Return the present state of those of these nodes that Slurm lists."""
        found = {one.node.name: one for one in read_nodes(self.show("node", ",".join(names)))}
        return [found[name] for name in names if name in found]

    def recheck(
        self, names: Sequence[str], is_eligible: Callable[[Node], bool]
    ) -> tuple[list[SlurmNode], dict[str, str]]:
        """Return the nodes that are still eligible for an action, and why each other one is not."""
        eligible, refused = [], dict.fromkeys(names, "it is no longer listed")
        for one in self.nodes(names):
            if is_eligible(one.node):
                eligible.append(one)
                del refused[one.node.name]
            else:
                refused[one.node.name] = f"it is now {'+'.join(sorted(one.flags))}"
        return eligible, refused

    def update(self, names: Sequence[str], *settings: str) -> None:
        """Change these nodes with `scontrol update`, if there are any."""
        if names:
            self.call("scontrol", "update", f"NodeName={','.join(names)}", *settings)


def names_of(nodes: Sequence[SlurmNode]) -> list[str]:
    """Return the nodes' names, in their order."""
    return [one.node.name for one in nodes]
