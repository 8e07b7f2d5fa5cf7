"""Which nodes to trust: their record, their risk of failing, and those that eat jobs."""
