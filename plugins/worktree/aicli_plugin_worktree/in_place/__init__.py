"""Find out what a job changed when it worked in the user's folder itself."""
