"""Running trajectories on Ray: the session, the engine pool, workers and shard actors."""
