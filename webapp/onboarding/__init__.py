"""The list of projects, and the creation of one with its first champion, rubric and key."""
