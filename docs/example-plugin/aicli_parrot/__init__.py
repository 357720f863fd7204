"""An example ai-cli plugin, with the toy agent that it runs."""
