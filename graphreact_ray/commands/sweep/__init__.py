"""`sweep`: many runs that share loaded engines, and tables that compare them."""
