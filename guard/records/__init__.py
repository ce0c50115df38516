"""What is kept: the journal, the sidecars and their verdicts."""
