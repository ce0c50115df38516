"""Plumbing that is cheap enough for a hook to import."""
