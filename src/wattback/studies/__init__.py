"""The papers' own settings, and the demo's generated cluster."""
