"""What the client calls: the fail-closed boundary, the switch guard, the tool gate and the recorder."""
