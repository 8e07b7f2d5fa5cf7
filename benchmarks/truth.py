"""Prints how close modelled watts and rescheduled waits come to measured ones.

python benchmarks/truth.py [DATA]
"""

import sys
from pathlib import Path

import truth_catalogue
import truth_meters
import truth_waits

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

if __name__ == "__main__":
    data = Path(sys.argv[1]) if sys.argv[1:] else DATA
    print("| Against | Measured |\n|---|---|")
    for part in (truth_catalogue, truth_meters, truth_waits):
        for against, figure in part.rows(data):
            print(f"| {against} | {figure} |", flush=True)
