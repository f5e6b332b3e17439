"""Programs for several chips: partitioning, and the shaping and scheduling of collectives."""
