"""model-floor: keep unattended Claude Code runs from filing the work of a weaker model."""

__version__ = "0.2.0"
