"""The demo's generated cluster. Every number here is invented, and none is fitted to a site."""
