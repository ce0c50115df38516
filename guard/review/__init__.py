"""Answers after the fact: verify, show and audit."""
