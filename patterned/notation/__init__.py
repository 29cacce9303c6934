"""The notation package."""
