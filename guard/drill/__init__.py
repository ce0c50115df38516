"""Staged downgrades on the real client, against a scripted API."""
