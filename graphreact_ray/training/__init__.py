"""Training the encoder, the projector and LoRA."""
