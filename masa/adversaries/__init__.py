"""Attacks that are learned or searched for."""
