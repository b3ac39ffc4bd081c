"""What each module adds to Slicer's start, and its panel's first opening, each in a fresh test host.

python Testing/benchmarks/slicer_start.py
"""

import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from slicer_host.driver import MODULES, Host

if __name__ == "__main__":
    if len(sys.argv) == 1:
        for name in MODULES:
            subprocess.run([sys.executable, __file__, name], check=True)
    else:
        host, name, times = Host(), sys.argv[1], [time.perf_counter()]
        for step in (host.load_module, host.open_panel):
            step(name)
            times.append(time.perf_counter())
        print(f"{name}: loads in {1000 * (times[1] - times[0]):.0f} ms, opens in {times[2] - times[1]:.2f} s")
        host.reset()
