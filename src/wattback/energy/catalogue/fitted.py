"""What `scripts/build_catalogue.py` fits to published measurements, and keeps in `fitted.json`."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

# The 10th and 90th percentiles of the truth over an estimate.
Factors = tuple[float, float]
CERTAIN: Factors = (1.0, 1.0)  # for watts that the site has stated


class Ends(NamedTuple):
    """A figure at each end of a power curve."""

    idle: float
    full: float


@dataclass(frozen=True)
class ChipModel:
    """A server's watts, idle or at full load, from its processors.

        watts = exp(constant + generation's term + chip's term) * TDP^tdp_power
                * sockets^socket_power

    A generation or a chip with no SPECpower result has a term of 0. The results are of one and two
    sockets, so larger nodes are priced as multiples of a server with two.
    """

    constant: float
    tdp_power: float
    socket_power: float
    terms: Mapping[str, float]  # by the name of a generation or a chip

    def watts(self, names: Sequence[str], tdp_w: float, sockets: int) -> float:
        """Return the watts of a node, given the names of its generation and its chip."""
        terms = sum(self.terms.get(name, 0.0) for name in names)
        one_socket_w = math.exp(self.constant + terms) * math.pow(tdp_w, self.tdp_power)
        return one_socket_w * math.pow(min(sockets, 2), self.socket_power) * max(1, sockets / 2)


@dataclass(frozen=True)
class ServerFit:
    """Servers' watts by processor and by core count."""

    idle: ChipModel
    full: ChipModel
    # Each row has the cores, a current server's idle and full watts, and the full watts of a server
    # that has two sockets.
    by_cores: Sequence[Sequence[float]]
    # For "chip", "generation" and "cores": the factors for idle, and those for full load.
    errors: Mapping[str, Sequence[Factors]]
    shape: Sequence[float]  # the share of the rise from idle to full, at even steps of load
    high_idle_share: float  # idle over full watts: the 90th percentile of metered clusters


@dataclass(frozen=True)
class GpuFit:
    """What busy GPUs draw, as shares of their power limit."""

    busy_share: float  # of a card that was not measured
    busy_share_by_card: Mapping[str, float]
    error: Factors


@dataclass(frozen=True)
class Fitted:
    """Everything that was fitted."""

    servers: ServerFit
    gpus: GpuFit
    host_share: Ends  # what each GPU adds to its host, as a share of the card's power limit


@cache
def fitted() -> Fitted:
    """Return the committed fit."""
    text = files(__package__).joinpath("fitted.json").read_text(encoding="utf-8")
    fields: dict[str, Any] = json.loads(text)
    models = {end: ChipModel(**fields["servers"][end]) for end in Ends._fields}
    return Fitted(
        ServerFit(**fields["servers"] | models),
        GpuFit(**fields["gpus"]),
        Ends(*fields["host_share"]),
    )
