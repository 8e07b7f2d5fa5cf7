"""Packs work in space and time, so that machines empty sooner."""
