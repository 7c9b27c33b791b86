"""The built-in student: the prior, mixed with an imitation of the teacher, and corrected by people's labels."""
