"""The work behind the commands that take a survey in and give results out."""
