"""What witnesses report, and the verdict on it. Pure: no I/O."""
