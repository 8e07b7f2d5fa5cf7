"""How many nodes to keep on: controllers, their rivals and their tuning."""
