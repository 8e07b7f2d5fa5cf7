"""Estimates of a node's power curve, from its processors or its cores, and from its GPUs."""

import math
from dataclasses import dataclass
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
    reaches the share of full load at which metered clusters idle. `fit` replaces the committed one.
    """
    fit = fit or fitted().servers
    if processor is None:
        basis, description = "cores", f"a current server of {cores:g} cores"
        watts, two_sockets = by_cores(cores, fit)
        highest = Ends(*map(max, watts, two_sockets))
    elif processor.chip:
        sockets = sockets_for(cores, processor.chip, processor.most_sockets)
        basis, description = "chip", f"{sockets} × {processor.name}"
        watts = highest = by_chip(processor.generation, processor.chip, sockets, fit)
    else:
        basis, description = "generation", f"{cores:g} cores of {processor.name}"
        watts = highest = by_generation(processor.generation, cores, fit)
    (idle_low, idle_high), (full_low, full_high) = fit.errors[basis]
    highest_idle_w = max(idle_high * watts.idle, fit.high_idle_share * highest.full)
    highest_full_w = max(full_high * watts.full, highest.full)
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
    """Return the median watts of the generation's servers that are nearest to this core count.

    Servers of one or two sockets are preferred, unless none has enough cores.
    """
    chips = generation.chips.values()
    largest = max(chip.cores for chip in chips)
    counts = (1, 2) if cores <= 2 * largest else (1, 2, 4)
    servers = [
        (abs(math.log(sockets * chip.cores / cores)), chip, sockets)
        for chip in chips
        for sockets in counts
        if sockets <= Processor(generation, chip).most_sockets
    ]
    nearest = min(distance for distance, _, _ in servers)
    watts = [
        by_chip(generation, chip, sockets, fit)
        for distance, chip, sockets in servers
        if distance == nearest
    ]
    return Ends(*map(median, zip(*watts, strict=True)))


def by_cores(cores: float, fit: ServerFit) -> tuple[Ends, Ends]:
    """Return the watts of a current server of so many cores, and of one with two sockets.

    Past the largest server in the table, watts are in proportion to cores.
    """
    counts, *columns = zip(*fit.by_cores, strict=True)
    scale = max(1.0, cores / counts[-1])
    watts = [scale * float(np.interp(cores, counts, column)) for column in columns]
    return Ends(*watts[:2]), Ends(*watts[2:])
