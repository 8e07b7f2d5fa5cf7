"""Public traces of node failures and availability."""
