"""Estimates of a node's power curve, from its processors or its cores, and from its GPUs."""

import math
from dataclasses import dataclass
from functools import lru_cache
from statistics import median

import numpy as np

from wattback.energy.catalogue.fitted import Ends, Factors, ServerFit, fitted
from wattback.energy.catalogue.processors import Chip, Generation, Processor
from wattback.energy.catalogue.servers import OLDER_SERVER_UNCERTAINTY, SERVERS

# The numbers below are our judgement.
DEFAULT_CPUS = 24  # what a node is taken to have when nothing says
_RESERVED_SHARE = 0.25  # of a chip's cores, which a site may keep from its scheduler
# What GPUs add to their host was measured on one kind of server, with eight cards and their
# switches. One with a few cards in its slots adds far less.
_HOST_UNCERTAINTY = (0.25, 1.5)
# Compute jobs can work chips harder than SPECpower does. ARCHER2's busy nodes draw this multiple of
# their chips' thermal design power: 516 W, for two of 225 W.
_HIGH_SHARE_OF_TDP = 1.15


@dataclass(frozen=True)
class Estimate:
    """A node's power curve without its GPUs' own watts, and how far the truth may lie from it."""

    description: str  # what the node is taken for
    watts: tuple[float, ...]  # at even steps of load, from idle to full
    idle_uncertainty: Factors
    uncertainty: Factors  # at full load


def estimate(cores: float, processor: Processor | None, fit: ServerFit | None = None) -> Estimate:
    """Return the estimate for a node of so many physical cores, and these processors if known.

    The curve is that of SPECpower results. Those are tuned to idle low, so the range at idle also
    reaches the share of full load at which metered clusters idle. The range at full load reaches
    what compute jobs draw from such chips, or what two sockets draw if the chips are not known.
    `fit` replaces the committed one.
    """
    fit = fit or fitted().servers
    if processor is None:
        basis, description = "cores", f"a current server of {cores:g} cores"
        watts, highest_w = by_cores(cores, fit)
    elif processor.chip:
        sockets = sockets_for(cores, processor.chip, processor.most_sockets)
        basis, description = "chip", f"{sockets} × {processor.name}"
        watts = by_chip(processor.generation, processor.chip, sockets, fit)
        highest_w = _HIGH_SHARE_OF_TDP * sockets * processor.chip.tdp_w
    else:
        basis, description = "generation", f"{cores:g} cores of {processor.name}"
        watts = by_generation(processor.generation, cores, fit)
        servers = _nearest_servers(processor.generation, cores)
        highest_w = _HIGH_SHARE_OF_TDP * median(count * chip.tdp_w for chip, count in servers)
    (idle_low, idle_high), (full_low, full_high) = fit.errors[basis]
    highest_idle_w = max(idle_high * watts.idle, fit.high_idle_share * max(watts.full, highest_w))
    highest_full_w = max(full_high * watts.full, highest_w)
    return Estimate(
        description,
        tuple(round(watts.idle + share * (watts.full - watts.idle), 1) for share in fit.shape),
        (idle_low, highest_idle_w / watts.idle),
        (full_low, highest_full_w / watts.full),
    )


def standing_in(model: str) -> Estimate:
    """Return the estimate for a node that one of the named servers stands in for."""
    server = SERVERS[model]
    low, high = OLDER_SERVER_UNCERTAINTY
    idle_high = max(high, fitted().servers.high_idle_share * server.watts[-1] / server.watts[0])
    return Estimate(server.description, server.watts, (low, idle_high), (low, high))


def as_gpu_host(server: Estimate, limits_w: float) -> Estimate:
    """Return the estimate for the server as the host of GPUs whose power limits add up to this.

    Fans, switches, network cards, memory and losses in the power supplies grow with the cards.
    """
    idle_w, full_w = (share * limits_w for share in fitted().host_share)
    added_w = np.linspace(idle_w, full_w, len(server.watts))

    def blended(own_w: float, own: Factors, more_w: float) -> Factors:
        low, high = np.average([own, _HOST_UNCERTAINTY], axis=0, weights=[own_w, more_w])
        return float(low), float(high)

    return Estimate(
        f"{server.description} as a GPU host",
        tuple((server.watts + added_w).round(1).tolist()),
        blended(server.watts[0], server.idle_uncertainty, idle_w),
        blended(server.watts[-1], server.uncertainty, full_w),
    )


def sockets_for(cores: float, chip: Chip, most_sockets: int) -> int:
    """Return how many such chips give so many cores. Any beyond the most are hardware threads."""
    return max(1, min(most_sockets, math.ceil(cores / chip.cores - _RESERVED_SHARE)))


def by_chip(generation: Generation, chip: Chip, sockets: int, fit: ServerFit) -> Ends:
    """Return the watts of a server with so many of these chips."""
    names = (generation.name, Processor(generation, chip).name)
    return Ends(*(model.watts(names, chip.tdp_w, sockets) for model in (fit.idle, fit.full)))


def by_generation(generation: Generation, cores: float, fit: ServerFit) -> Ends:
    """Return the median watts of the generation's servers that are nearest to this core count."""
    watts = [by_chip(generation, *server, fit) for server in _nearest_servers(generation, cores)]
    return Ends(*map(median, zip(*watts, strict=True)))


@lru_cache(maxsize=1024)
def _nearest_servers(generation: Generation, cores: float) -> list[tuple[Chip, int]]:
    """Return the chip and the sockets of each server whose cores are nearest, by ratio.

    Servers have one or two sockets, unless none of those has enough cores.
    """
    chips = generation.chips.values()
    counts = (1, 2) if cores <= 2 * max(chip.cores for chip in chips) else (1, 2, 4)
    distances = {
        (chip, sockets): abs(math.log(sockets * chip.cores / cores))
        for chip in chips
        for sockets in counts
        if sockets <= Processor(generation, chip).most_sockets
    }
    nearest = min(distances.values())
    return [server for server, distance in distances.items() if distance == nearest]


def by_cores(cores: float, fit: ServerFit) -> tuple[Ends, float]:
    """Return the watts of a current server of so many cores, and the full watts with two sockets.

    Past the largest server in the table, watts are in proportion to cores.
    """
    counts, *columns = zip(*fit.by_cores, strict=True)
    scale = max(1.0, cores / counts[-1])
    idle_w, full_w, two_sockets_w = (scale * float(np.interp(cores, counts, c)) for c in columns)
    return Ends(idle_w, full_w), two_sockets_w
