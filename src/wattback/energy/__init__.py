"""What nodes draw, and what a kWh costs."""
