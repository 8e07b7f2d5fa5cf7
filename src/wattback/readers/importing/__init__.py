"""Imports logs into a stored History, and merges Histories that overlap."""
