"""A script that runs pip with other environment markers: `python -P pip_target.py JSON PIP_ARGUMENTS`.

`pip download --platform` selects the target's wheels, but evaluates markers for the host. A download for
Windows on Linux would then require torch's Linux-only CUDA libraries, and omit tqdm's colorama.
"""

import importlib
import json
import runpy
import sys
import sysconfig
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    # An environment that uv created has no pip, and uses the standard library's copy.
    sys.path += map(str, Path(sysconfig.get_path("stdlib")).glob("ensurepip/_bundled/pip-*.whl"))
    target_markers = json.loads(sys.argv.pop(1))
    marker_class = importlib.import_module("pip._vendor.packaging.markers").Marker
    evaluate_for_host = marker_class.evaluate

    def evaluate_for_target(marker: Any, environment: Any = None, *arguments: Any, **options: Any) -> Any:
        """Evaluate `marker` with `target_markers` in place of the host's values."""
        return evaluate_for_host(marker, target_markers | dict(environment or {}), *arguments, **options)

    marker_class.evaluate = evaluate_for_target
    runpy.run_module("pip", run_name="__main__", alter_sys=True)
