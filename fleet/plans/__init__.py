"""Plans: their shape, how they are read, and what makes one valid."""
