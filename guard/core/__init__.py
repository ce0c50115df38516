"""A run while it lasts: what its witnesses report, what is decided, and the seal that ends it."""
