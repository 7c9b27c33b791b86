"""Reviews: choosing nodes for a person, the page or table that they fill in, and reading it back."""
