"""The import paths that MASA-Safe-RL uses. Everything here is defined elsewhere."""
