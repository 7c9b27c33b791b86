"""What the review page and the report share."""
