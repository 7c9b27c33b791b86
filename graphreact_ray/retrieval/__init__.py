"""Text embedding and nearest-neighbour search."""
