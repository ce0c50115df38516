"""Which of the sessions on disk went below a floor."""
