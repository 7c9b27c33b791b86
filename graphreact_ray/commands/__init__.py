"""The commands, one in each file. Each checks its arguments, and delegates the work to the other packages."""
