"""`sweep`: many runs on warm engines, and tables that compare them."""
