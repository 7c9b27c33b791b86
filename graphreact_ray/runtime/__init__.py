"""Everything that knows Ray's habits: connecting, placing, batching, leases and progress."""
