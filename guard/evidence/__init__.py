"""What is known of a run while it lasts, and the seal that ends it."""
