"""How a whole graph gets labelled."""
