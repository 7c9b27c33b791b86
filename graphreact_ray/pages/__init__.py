"""The rendering code and templates that the review page and the report share."""
