"""Fine-tune a glioma starter model. Run the same command again to resume."""

import argparse
from pathlib import Path

import torch

from oncoslice.core.allocator import tune_allocator
from oncoslice.models.store import open_model
from oncoslice.training.trainer import Schedule
from recipes.glioma.exams import FOLDS, list_exam_directories, load_atlas, load_exam
from recipes.glioma.training import train_model

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="directory with glioma, glioma-ucsf, glioma-postop and atlas")
parser.add_argument("initial_model", help="name or directory of the model whose weights training starts from")
parser.add_argument("output", type=Path, help="directory for the model and its checkpoint")
parser.add_argument(
    "--hold-out", type=int, nargs="+", choices=range(len(FOLDS)), default=(), help="folds to exclude"
)
parser.add_argument("--steps", type=int, default=5500)
parser.add_argument("--minutes", type=float, help="time limit; the schedule is compressed to fit it")
parser.add_argument("--learning-rate", type=float, default=2e-3)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--batch-size", type=int, default=8)
parser.add_argument("--patch-size", type=int, default=96, help="in voxels, a multiple of 16")
arguments = parser.parse_args()
tune_allocator()
torch.set_flush_denormal(True)  # Saturated sigmoids produce denormal numbers, which are slow on a CPU.
train_model(
    [*map(load_exam, list_exam_directories(arguments.data)), load_atlas(arguments.data)],
    arguments.hold_out,
    open_model(arguments.initial_model),
    Schedule(arguments.steps, arguments.minutes, arguments.learning_rate, seed=arguments.seed),
    arguments.output,
    arguments.batch_size,
    arguments.patch_size,
)
