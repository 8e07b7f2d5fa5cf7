"""Readers of Google's public cluster traces."""
