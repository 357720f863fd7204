"""What is kept on disk: the job store, each job's logs, and the config."""
