"""Settings: `schema` declares them, and `loading` reads them."""
