"""The files that a run watches, and who changed them."""
