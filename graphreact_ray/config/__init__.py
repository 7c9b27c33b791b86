"""Settings: `schema` declares them, `roles` says what a change of each means, and `loading` merges and checks them."""
