"""Running a policy over a graph on Ray."""
