"""Getting answers from teachers: the loop of rounds, and which nodes come next."""
