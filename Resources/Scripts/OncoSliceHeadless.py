"""Run any `oncoslice` command in Slicer, without its window.

    Slicer --no-splash --no-main-window --python-script OncoSliceHeadless.py -- glioma --t1ce F -o DIR

Slicer reads this file in the system's encoding, so it holds only ASCII.
"""

import sys
import traceback
from pathlib import Path

import slicer

if __name__ == "__main__":
    status = 1
    try:
        sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
        from oncoslice.panels.headless import main

        status = main(sys.argv[1:])
    except Exception:
        traceback.print_exc()
    finally:
        slicer.util.exit(status)  # Slicer does not end with its script.
