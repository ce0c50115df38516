"""Start the client under guard, hold back its output, and recover from a halt."""
