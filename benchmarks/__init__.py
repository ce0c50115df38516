"""Ratios against peers, measured side by side. Run with `.venv/bin/python -m benchmarks [PART...]`."""
