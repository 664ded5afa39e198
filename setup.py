"""Builds the extensions in native/. Only Linux can count, so nothing is compiled elsewhere."""

import runpy
import sys

from setuptools import setup

if sys.platform == "linux":
    setup(ext_modules=runpy.run_path("native/build.py")["extensions"]())
else:
    setup()
