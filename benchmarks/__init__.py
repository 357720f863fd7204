"""Timings of the installed product. See docs/performance.md. Linux only."""
