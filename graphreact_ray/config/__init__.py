"""Settings: `schema` declares them, `layers` reads each source of them, and `loading` merges and checks them."""
