"""Hooks in a settings file: install, uninstall and doctor."""
