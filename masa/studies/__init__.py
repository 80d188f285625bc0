"""Studies: many victims, attacks and seeds from one file."""
