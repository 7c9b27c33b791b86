"""A small sample catalogue, written and labelled by a model, and the demo that labels it."""
