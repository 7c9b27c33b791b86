"""The guide: a teacher describes the classes before its questions, and revises that after corrections."""
