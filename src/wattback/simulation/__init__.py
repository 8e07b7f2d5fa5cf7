"""Replay: the event kernel, what drives it, and the scoring of its runs."""
