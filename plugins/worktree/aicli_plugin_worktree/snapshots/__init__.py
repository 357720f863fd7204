"""Record what a folder holds, and compare or merge such records."""
