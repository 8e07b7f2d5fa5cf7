"""Results as text, a page or files."""
