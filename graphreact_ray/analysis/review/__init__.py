"""`review`: nodes for a person to label, as a table or as a page."""
