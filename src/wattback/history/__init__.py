"""What happened on a cluster, as a few columnar tables."""
