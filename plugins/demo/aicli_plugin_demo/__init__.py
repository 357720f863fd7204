"""Try ai-cli against a scripted model, with no account."""
