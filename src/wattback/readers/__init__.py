"""Readers: each turns one format of log into the tables of a History.

A read starts in `formats`, which opens each file as a `source.Source` and finds its `Format`. That
format's reader puts rows into an `intake.Intake`, and `assembly` checks them and writes the tables.

- `slurm`, `pbs`, `lsf`, `gridengine`, `kubernetes` and `prometheus` read what schedulers record;
  `plain` and `batches` read plain tables; `traces` reads public traces; `plugins` finds the readers
  of other packages.
- `series` reads prices, carbon, meters and demand, which are no part of a History.
- `importing` merges Histories, and keeps them in a store.
- `tables`, `lines` and `json_items` split text for all of these.
"""
