"""Text and Parquet tables as users save them, read into typed columns."""
