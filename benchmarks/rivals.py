"""What the audit is measured against: DuckDB merely parsing the files, and a ledger in pandas."""

import json
import sys
from pathlib import Path

import duckdb

_EVENTS = (
    "BIGINT TINYINT BIGINT INTEGER BIGINT TINYINT VARCHAR TINYINT TINYINT DOUBLE DOUBLE DOUBLE "
    "TINYINT"
)
_TYPES = {"task_events": _EVENTS.split(), "task_usage": ["BIGINT"] * 5 + ["DOUBLE"] * 15}


def floor(source: Path) -> None:
    """Parse every value, and keep none."""
    readers = [f"read_csv('{source}', delim = '|')"]
    if source.is_dir():
        readers = [
            f"read_csv('{source / table}/*', auto_detect = false, "
            f"columns = { {f'c{n}': kind for n, kind in enumerate(types)} })"
            for table, types in _TYPES.items()
            if (source / table).exists()
        ]
    for reader in readers:
        duckdb.sql(f"SELECT count(COLUMNS(*)) FROM {reader}").fetchall()


def in_pandas(source: Path) -> None:
    """The attempts' energy by outcome and by user: the core of the audit, and none of the rest."""
    import numpy as np
    import pandas as pd

    from wattback.energy.catalogue import SERVERS

    names = {
        0: "time",
        2: "job",
        3: "task",
        4: "machine",
        5: "type",
        6: "user",
        9: "cpus",
        10: "memory",
    }
    parts = sorted(source.glob("task_events/*"))
    events = pd.concat(pd.read_csv(p, header=None, usecols=list(names)) for p in parts).rename(
        columns=names
    )
    last = events.time.max()
    events = events[events.type.between(1, 6)].sort_values(["job", "task"], kind="stable")
    following = events.groupby(["job", "task"], sort=False)[["time", "type"]].shift(-1)
    runs = events.assign(end=following.time.fillna(last), ending=following.type.fillna(0))
    runs = runs[runs.type == 1].assign(start=lambda r: r.time.clip(600_000_000))

    machines = (
        pd.read_csv(next(source.glob("machine_events/*")), header=None).groupby(1)[[4, 5]].max()
    )
    size = machines.loc[runs.machine].to_numpy()
    load = runs.cpus.to_numpy() / size[:, 0]
    share = np.maximum(load, runs.memory.to_numpy() / size[:, 1])
    sign = np.repeat([1, -1], len(runs))
    changes = pd.DataFrame(
        {
            "machine": np.tile(runs.machine, 2),
            "size": np.tile(size[:, 0], 2),
            "t": np.concatenate([runs.start, runs.end]),
            "a": np.tile(share, 2) * sign,
            "u": np.tile(load, 2) * sign,
        }
    ).sort_values(["machine", "t"])
    held, busy = changes.a.cumsum().round(9), changes.u.cumsum().round(9)
    seconds = (-changes.t.diff(-1) / 1e6).where(held > 0, 0)
    idle, power = np.zeros((2, len(changes)))
    for cpus, model in {
        0.25: "proliant-dl365-g5",
        0.5: "1022g-ntf",
        1: "primergy-rx200-s7",
    }.items():
        rows, watts = changes["size"] == cpus, SERVERS[model].watts
        idle[rows], power[rows] = watts[0], np.interp(busy[rows], np.linspace(0, 1, 11), watts)
    base = idle / held.clip(lower=1) * seconds
    dynamic = ((power - idle) / busy * seconds).where(busy > 0, 0)
    joules = -(changes.a * (base.cumsum() - base) + changes.u * (dynamic.cumsum() - dynamic))
    runs["kwh"] = joules.sort_index().to_numpy().reshape(2, -1).sum(0) / 3.6e6
    runs.groupby(["user", "ending"]).kwh.sum()
    print(json.dumps({"completed_kwh": runs.kwh[runs.ending == 4].sum()}))


if __name__ == "__main__":
    {"floor": floor, "pandas": in_pandas}[sys.argv[1]](Path(sys.argv[2]))
