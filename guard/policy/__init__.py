"""Model names, floors and rules. Pure: no I/O."""
