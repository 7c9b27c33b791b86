"""Reading a source and preparing it as a graph."""
