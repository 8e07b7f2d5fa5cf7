"""Readers of values over time: prices, carbon intensity, meter readings and demand."""
