"""The student: a classifier over the vectors, fitted to class names, to a teacher's answers and to people's labels."""
