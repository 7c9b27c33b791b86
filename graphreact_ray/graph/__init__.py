"""The stored graph: its format, its shards and search across them."""
