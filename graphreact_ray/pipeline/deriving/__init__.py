"""Making a run from an earlier one, on another graph or with other classes."""
