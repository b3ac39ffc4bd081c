"""Helpers for training tests. A phantom is a body with a lesion that has a brighter core."""

import os
import socket
import subprocess
import sys

import numpy as np
import SimpleITK as sitk
from evaluation.masks import make_image

from oncoslice.core.errors import CancelledError
from oncoslice.core.progress import Progress

SMALL_BATCH = {"patch": (32, 32, 32), "batch": 2}


def write_case(directory, seed, shape=(28, 36, 32), spacing=(1.0, 1.0, 1.0), names=("t1ce", "flair")):
    """Labels are 2 for the lesion and 4 for its core."""
    rng = np.random.default_rng(seed)
    points = np.indices(shape).T / shape - 0.5
    body = np.linalg.norm(points, axis=-1).T < 0.44
    distance = np.linalg.norm(points - rng.uniform(-0.17, 0.17, 3), axis=-1).T
    labels = np.select([distance < 0.12, distance < 0.2], [4, 2]).astype(np.uint8) * body
    directory.mkdir(parents=True)
    for name, bright in zip(names, (labels == 4, labels > 0), strict=False):
        scan = body * (100 + 90 * bright + rng.normal(0, 8, shape))
        sitk.WriteImage(
            make_image(scan.astype(np.int16), spacing), directory / f"{directory.name}_{name}.nii.gz"
        )
    sitk.WriteImage(make_image(labels, spacing), directory / f"{directory.name}_seg.nii.gz")
    return directory


def write_cases(directory, count=5, **options):
    for index in range(count):
        write_case(directory / f"case{index}", index, **options)
    return directory


def cancel_at(text):
    """Return a progress that cancels the run at the first message that contains `text`."""

    def check_event(event):
        if text in event.message:
            raise CancelledError

    return Progress(check_event)


def run_two_processes(*arguments):
    """Run the command line under torchrun, on the loopback interface."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 --master-port={port}"
    environment = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    command = [sys.executable, *torchrun.split(), "-m", "oncoslice", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stderr
    return process
