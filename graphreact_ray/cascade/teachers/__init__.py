"""Who answers: trajectories on an engine, a recording, or a teacher of the user's."""
