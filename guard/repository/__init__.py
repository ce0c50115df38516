"""Which model wrote each line of a repository: recording it, reviewing it and signing it."""
