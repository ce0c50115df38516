"""All that is known about Claude Code: payloads, transcripts, flags and settings files."""
