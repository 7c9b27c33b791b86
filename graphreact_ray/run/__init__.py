"""A run on disk: its plan, its files, its costs and scores, and how it is started, resumed and migrated."""
