"""Task graphs: what failures cost one, and what protects it."""
