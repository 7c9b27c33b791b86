"""The commands that label. Each resolves its plan once, then delegates."""
