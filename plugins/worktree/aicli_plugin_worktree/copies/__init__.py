"""Give a job a copy of the folder, and read back what it did there."""
