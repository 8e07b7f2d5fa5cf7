"""Prices or carbon intensities that change in steps over time."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from wattback.core.errors import InputError


@dataclass(frozen=True)
class Fault:
    """A time for which a file contradicts itself. It does harm only to a period that has it."""

    start_us: int
    end_us: int
    message: str


def refuse_faults(faults: Iterable[Fault], since_us: int, until_us: int) -> None:
    for fault in faults:
        if fault.start_us < until_us and fault.end_us > since_us:
            raise InputError(fault.message)


@dataclass(frozen=True, eq=False)
class Steps:
    """Each value, for one kWh, holds from its start to its end. `basis` says how it was read."""

    file: str
    start_us: np.ndarray
    end_us: np.ndarray
    values: np.ndarray
    basis: str
    warnings: tuple[str, ...]
    faults: tuple[Fault, ...] = ()
