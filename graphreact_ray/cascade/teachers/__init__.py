"""Teachers, which answer questions about nodes: an LLM, a table of recorded answers, or a class of the user's."""
