"""nnU-Net's own planner, preprocessing and trainer on the glioma set: the peer in `train.py`.

python Testing/benchmarks/nnunet_trainer.py prepare WORK --data GLIOMA_CASES
python Testing/benchmarks/nnunet_trainer.py train WORK --plan small --minutes 3
python Testing/benchmarks/nnunet_trainer.py validate WORK --plan small
"""

import argparse
import json
import os
import time
from pathlib import Path

NAME = "Dataset001_Glioma"
SEQUENCES = ("t1ce", "t1", "flair", "t2")
VALIDATION = [f"BraTS2021_{number}" for number in ("00005", "00009", "00019", "00739", "01481")]
REGIONS = {"whole": [1, 2, 3], "core": [1, 3], "enhancing": [3]}
SMALL_PATCH, SMALL_WIDTHS = [64, 64, 64], [16, 32, 64, 96]


def prepare(work, data):
    import SimpleITK as sitk
    from nnunetv2.experiment_planning import plan_and_preprocess_api as api

    raw, names = work / "raw" / NAME, sorted(path.name for path in data.iterdir())
    for directory in "imagesTr", "labelsTr":
        (raw / directory).mkdir(parents=True)
    for name in names:
        for index, sequence in enumerate(SEQUENCES):
            (raw / f"imagesTr/{name}_{index:04d}.nii.gz").symlink_to(
                data / name / f"{name}_{sequence}.nii.gz"
            )
        labels = sitk.Cast(sitk.ReadImage(data / name / f"{name}_seg.nii.gz"), sitk.sitkUInt8)
        sitk.WriteImage(sitk.ChangeLabel(labels, {4: 3}), raw / f"labelsTr/{name}.nii.gz")
    description = {
        "channel_names": dict(enumerate(SEQUENCES)),
        "labels": {"background": 0, **REGIONS},
        "regions_class_order": [2, 1, 3],
        "numTraining": len(names),
        "file_ending": ".nii.gz",
    }
    (raw / "dataset.json").write_text(json.dumps(description))
    api.extract_fingerprints([1], num_processes=1)
    api.plan_experiments([1])
    api.preprocess([1], configurations=["3d_fullres"], num_processes=[1])
    split = {"train": [name for name in names if name not in VALIDATION], "val": VALIDATION}
    (work / "preprocessed" / NAME / "splits_final.json").write_text(json.dumps([split, split]))


def build_trainer(work, plan, fold=0):
    import torch
    from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

    torch.set_num_threads(int(os.environ.get("OMP_NUM_THREADS", os.cpu_count())))
    plans = json.loads((work / "preprocessed" / NAME / "nnUNetPlans.json").read_text())
    if plan == "small":
        configuration, levels = plans["configurations"]["3d_fullres"], len(SMALL_WIDTHS)
        configuration["patch_size"] = SMALL_PATCH
        network = configuration["architecture"]["arch_kwargs"]
        network.update(
            {key: network[key][:levels] for key in ("kernel_sizes", "strides", "n_conv_per_stage")}
        )
        network.update(n_stages=levels, features_per_stage=SMALL_WIDTHS)
        network.update(n_conv_per_stage_decoder=[2] * (levels - 1))
    plans.update(plans_name=plan, continue_training=False)
    description = json.loads((work / "raw" / NAME / "dataset.json").read_text())
    return nnUNetTrainer(plans, "3d_fullres", fold, description, torch.device("cpu"))


def train(work, plan, minutes, steps, fold):
    """The clock starts after planning, preprocessing and start-up. The rate decays over the budget."""
    trainer = build_trainer(work, plan, fold)
    trainer.on_train_start()
    trainer.network.train()
    ends = [time.perf_counter()]
    while (done := (len(ends) - 1) / steps if steps else (ends[-1] - ends[0]) / 60 / minutes) < 1:
        trainer.lr_scheduler.step(done * trainer.num_epochs)
        trainer.train_step(next(trainer.dataloader_train))
        ends.append(time.perf_counter())
    trainer.on_train_end()
    configuration = trainer.configuration_manager
    return {
        "steps": len(ends) - 1,
        "seconds": ends[-1] - ends[0],
        "seconds_per_step": (ends[-1] - ends[1]) / (len(ends) - 2),  # The first step warms up.
        "patch": configuration.patch_size,
        "batch": configuration.batch_size,
        "network": configuration.network_arch_init_kwargs,
    }


def validate(work, plan):
    trainer = build_trainer(work, plan)
    trainer.load_checkpoint(str(Path(trainer.output_directory, "checkpoint_final.pth")))
    trainer.inference_allowed_mirroring_axes = None  # As in our own validation.
    trainer.perform_actual_validation()
    means = json.loads(Path(trainer.output_directory, "validation", "summary.json").read_text())["mean"]
    return {region: scores["Dice"] for region, scores in zip(REGIONS, means.values(), strict=True)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("prepare", "train", "validate"))
    parser.add_argument("work", type=Path)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--plan", choices=("small", "planned"), default="small")
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--fold", type=int, default=0, help="both folds are the same split")
    args = parser.parse_args()
    for variable in "raw", "preprocessed", "results":
        os.environ[f"nnUNet_{variable}"] = str(args.work / variable)
    if args.action == "prepare":
        prepare(args.work, args.data.resolve())
    elif args.action == "train":
        print(json.dumps(train(args.work, args.plan, args.minutes, args.steps, args.fold)))
    else:
        print(json.dumps(validate(args.work, args.plan)))


if __name__ == "__main__":
    main()
