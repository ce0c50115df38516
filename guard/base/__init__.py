"""Plumbing: JSON, files, text, time and errors."""
