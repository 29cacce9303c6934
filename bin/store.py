#!/usr/bin/env python3
"""The same as `patterned store`."""

from _launch import launch

launch("store")
