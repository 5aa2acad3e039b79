"""Memory: one task's notes, and what is shared between runs."""
