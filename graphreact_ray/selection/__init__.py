"""Which nodes come next: for a teacher, for a review and for an audit."""
