"""Show the changes that a job made, and bring them into the folder."""
