"""The engine under audits and studies: trials as data, and how they are played, kept and judged."""
