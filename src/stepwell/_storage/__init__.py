"""How checkpoints become rows, and where rows are kept."""
