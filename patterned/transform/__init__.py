"""The transform package."""
