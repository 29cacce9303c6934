"""The programs of `recurrences` on a GPU, beside torch. To time them: `python -m tests.benchmarks.gpu`."""
