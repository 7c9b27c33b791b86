"""How a whole graph gets labelled: `cascade`, `every_node` and `apply` each end in `labelling`."""
