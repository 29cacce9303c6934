"""The grammar package."""
