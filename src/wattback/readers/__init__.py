"""Readers: each turns one format of log into the tables of a History."""
