"""Compare the CPU time of OncoSlice's ONNX interpreter with ONNX Runtime's, on one thread.

python Testing/benchmarks/onnx_backends.py

The network is the AGU-Net of `published_models.py raidionics`, with random weights.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import onnxruntime
import torch

from oncoslice.inference.runner import load_runners
from oncoslice.models.store import open_model

sys.path.insert(0, str(Path(__file__).parents[1]))
from models.foreign_models import write_raidionics

SIZE = (128, 128, 144)
REPEAT_COUNT = 3

if __name__ == "__main__":
    torch.set_num_threads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    onnxruntime.disable_telemetry_events()
    with tempfile.TemporaryDirectory() as directory, torch.no_grad():
        sequences, widths = ("T1-CE", "T1-w", "FLAIR"), (16, 32, 128, 256, 256)
        model = open_model(write_raidionics(Path(directory), sequences=sequences, size=SIZE, widths=widths))
        session = onnxruntime.InferenceSession(model.weights[0], options, ["CPUExecutionProvider"])
        backends = {"ONNX Runtime": lambda tile: session.run(None, {"input": tile.numpy()})}
        for precision in ("auto", "fp32"):
            backends[precision] = load_runners(model, 1, torch.device("cpu"), precision)[0].forward
        tile, seconds = torch.randn(1, *SIZE, 3), {name: [] for name in backends}
        for _ in range(REPEAT_COUNT):
            for name, forward in backends.items():
                start_time = time.process_time()
                forward(tile)
                seconds[name].append(time.process_time() - start_time)
    for name, values in seconds.items():
        print(f"{name:<13} first {values[0]:5.2f} s  median {statistics.median(values):5.2f} s")
