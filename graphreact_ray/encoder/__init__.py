"""The graph encoder, the projector, and the checkpoint that holds them."""
