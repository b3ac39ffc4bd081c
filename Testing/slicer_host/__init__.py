"""A stand-in for the Slicer application: its real C++ libraries, under Qt bindings with PythonQt's rules.

It proves wiring, not Slicer's look. Import `host` from `slicer_host.fixtures` before any scene or panel code.
"""

import os

os.environ["QT_QPA_PLATFORM"] = "offscreen"
