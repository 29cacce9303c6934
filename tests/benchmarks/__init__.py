"""The measurements of docs/benchmarks.md. `run.py` is the command, and each section is a module with a `measure`."""
