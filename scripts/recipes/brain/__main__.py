"""Train the bundled model 'brain-extraction'. Run the same command again to resume."""

from recipes.brain.card import CARD
from recipes.brain.heads import HeadBatches
from recipes.mri.training import run_training_command

run_training_command(CARD, HeadBatches, steps=1600, patch_size=80)
