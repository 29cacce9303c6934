#!/usr/bin/env python3
"""The same as `patterned fit-stats`."""

from _launch import launch

launch("fit-stats")
