"""Readers of the public traces and benchmark files that researchers use."""
