"""Small tasks that succeed, fail or crash in a worker."""

import os
import time
from dataclasses import dataclass

import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.results import Request, Result


@dataclass(frozen=True)
class Double(Request):
    runner = "jobs.toy_tasks:double_image"
    image: sitk.Image
    steps: int = 3
    pause: float = 0.0


def double_image(request, progress):
    for step in range(request.steps):
        progress(step / request.steps, "Doubling \u00e9", loss=1 / (step + 1))
        time.sleep(request.pause)
    return Result("Doubled", "Done.", {"pid": os.getpid()}, maps={"doubled": request.image * 2})


def raise_input_error():
    raise InputError("T1ce is constant.")


def crash_with_output():
    print("libfoo: illegal instruction")
    os._exit(3)
