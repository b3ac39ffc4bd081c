"""Open every panel and run every self-test in the Slicer application, then exit with 0 or 1.

    Slicer --testing --additional-module-paths GlioSeg ... --python-script Testing/in_slicer/self_tests.py

WORKER_PYTHON names another Python for the worker. Without it, missing packages are installed into Slicer's.
Slicer reads this file in the system's encoding, so it holds only ASCII.
"""

import os
import traceback
from pathlib import Path

import slicer


def run_self_test(name):
    try:
        panel = slicer.util.getModuleWidget(name)
        panel.logic.setWorkerPython(python := os.environ.get("WORKER_PYTHON", ""))
        if not python:
            panel.logic.installPackages()
        slicer.selfTests[name]()
    except Exception:
        traceback.print_exc()
        print("FAILED", name)
        return False
    print("Passed", name)
    return True


if __name__ == "__main__":
    modules = sorted(
        path.parent.name for path in Path(__file__).resolve().parents[2].glob("*/CMakeLists.txt")
    )
    failed = [name for name in modules if not run_self_test(name)]
    slicer.util.exit(1 if failed or not modules else 0)
