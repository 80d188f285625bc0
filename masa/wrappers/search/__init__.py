"""Attacks that rehearse against the victim, to find the worst that a threat allows."""
