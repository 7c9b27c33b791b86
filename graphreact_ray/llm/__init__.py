"""One engine protocol and the backends behind it."""
