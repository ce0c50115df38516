"""The journal as Prometheus metrics."""
