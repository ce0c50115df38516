"""What the client calls: the stub, the guard process behind it, and a handler for each event."""
