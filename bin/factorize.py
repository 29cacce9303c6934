#!/usr/bin/env python3
"""The same as `patterned factorize`."""

from _launch import launch

launch("factorize")
