"""Prices a History: where each joule went, and the failures behind the losses."""
