"""The power formula in NumPy. The ledger has the same one in SQL."""

from collections.abc import Sequence

import numpy as np

from wattback.core.arrays import Floats


def watts_at(curve_w: Sequence[float], load: Floats | float) -> Floats:
    """Return the power [W] at each load, from 0 for idle to 1 for full.

    `curve_w` has the watts at even steps of load, as SPECpower_ssj2008 reports them. Power is
    linear between two points, and a load above 1 draws the last point's watts.
    """
    return np.asarray(np.interp(load, np.linspace(0, 1, len(curve_w)), curve_w))
