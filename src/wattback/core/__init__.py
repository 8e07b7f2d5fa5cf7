"""What every other package builds on: errors, units, arrays, results, SQL and compilation."""
