"""The core of ai-cli. Everything public is in `aicli_core.api` and `aicli_core.testing`."""
