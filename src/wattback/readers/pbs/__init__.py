"""Accounting logs of PBS, Torque and PBS Professional."""
