#!/usr/bin/env python3
"""The same as `patterned infer`."""

from _launch import launch

launch("infer")
