"""Somebody else's simulator behind the array contract, in this process or in workers."""
