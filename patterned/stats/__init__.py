"""Atomistic frames, their readers, and the fit of one bias per element."""
