"""Assembles the rows that readers found into a History's tables, with each run counted once."""
