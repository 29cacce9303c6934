#!/usr/bin/env python3
"""The same as `patterned sum-product`."""

from _launch import launch

launch("sum-product")
