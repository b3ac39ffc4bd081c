"""Train a blur model on a site's mammograms and contours, with cross-validation by patient."""

import copy
import math
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import torch

from oncoslice.blur.assessment import aggregate_windows, compute_blur_probability
from oncoslice.blur.classifier import BlurClassifier, create_blur_card
from oncoslice.blur.explanation import (
    build_frequency_table,
    compute_mean_and_error,
    explain_spectra,
    plot_shap,
)
from oncoslice.blur.request import BUNDLED_MODEL, BlurTrainingRequest
from oncoslice.blur.spectra import RINGS, SECTORS, to_decibels
from oncoslice.blur.training_data import Example, group_by_patient, read_examples
from oncoslice.core.errors import InputError
from oncoslice.core.progress import Progress
from oncoslice.models.store import open_model
from oncoslice.models.weights import save_model
from oncoslice.networks.spectral import SpectralCNN, compute_motion_loss
from oncoslice.reports.charts import open_chart
from oncoslice.results import Cell, Result, Table
from oncoslice.training.trainer import Schedule, train
from oncoslice.training.workspace import run_reserved


def compute_roc(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute a receiver operating characteristic.

    Args:
        scores: A probability for each sample.
        labels: Whether each sample is positive.

    Returns:
        False positive rates, true positive rates, and decreasing thresholds midway between the scores.
    """
    values, value_indices = np.unique(-scores, return_inverse=True)
    false_positive_rates, true_positive_rates = (
        np.r_[0, np.bincount(value_indices[selection], minlength=len(values)).cumsum() / selection.sum()]
        for selection in (~labels, labels)
    )
    return false_positive_rates, true_positive_rates, np.convolve(np.r_[1, -values, 0], [0.5, 0.5], "valid")


def compute_auroc(scores: np.ndarray, labels: np.ndarray) -> float | None:
    """Compute the area under the ROC curve.

    Args:
        scores: One score per example, higher for blur.
        labels: Whether each example is blurred.

    Returns:
        The area, or `None` unless `labels` contains both classes.
    """
    if labels.all() or not labels.any():
        return None
    false_positive_rates, true_positive_rates, _ = compute_roc(scores, labels)
    return float(np.diff(false_positive_rates) @ (true_positive_rates[1:] + true_positive_rates[:-1]) / 2)


def select_threshold(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Return the threshold that maximizes sensitivity plus specificity (Youden's index).

    Args:
        probabilities: The blur probability of each example.
        labels: Whether each example is blurred.

    Returns:
        The threshold, clipped to the range 0.0001 to 0.9999.
    """
    false_positive_rates, true_positive_rates, thresholds = compute_roc(probabilities, labels)
    return float(thresholds[np.argmax(true_positive_rates - false_positive_rates)].clip(1e-4, 1 - 1e-4))


FOLDS = 5
TEST_FOLD = -1
TEST_FRACTION = 0.2
BATCH_SIZE, MAX_EPOCH_STEPS, EARLY_STOPPING_EPOCHS = 128, 100, 10

LabeledInputs = tuple[np.ndarray, np.ndarray]
"""Network inputs, and whether each is blurred."""


class _EarlyStopError(Exception):
    pass


def assign_folds(patients: np.ndarray, blurred: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Split images by patient, stratified by whether the patient has blur.

    Args:
        patients: Each image's patient index.
        blurred: Whether each image has a blurred window.
        rng: The random generator.

    Returns:
        Each image's fold index, or `TEST_FOLD`.

    Raises:
        InputError: Too few patients have a blurred region.
    """
    with_blur = np.unique(patients[blurred])
    if len(with_blur) <= FOLDS:
        raise InputError(
            f"Five folds and a test set need at least {FOLDS + 1} patients with a blurred region, and there "
            f"are {len(with_blur)}. Images that share a folder or a patient ID count as one patient."
        )
    folds = np.empty(patients.max() + 1, int)
    for group in (with_blur, np.setdiff1d(patients, with_blur)):
        test_count = round(TEST_FRACTION * len(group))
        folds[rng.permutation(group)] = np.r_[
            np.full(test_count, TEST_FOLD), np.arange(len(group) - test_count) % FOLDS
        ]
    return folds[patients]


def sample_balanced_indices(labels: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Sample indices, alternately sharp and blurred. None repeats until its class is exhausted.

    Args:
        labels: Whether each example is blurred.
        count: The number of indices, rounded down to an even number.
        rng: The random number generator.

    Returns:
        The indices into `labels`.
    """
    classes = [np.resize(rng.permutation(np.flatnonzero(labels == value)), count // 2) for value in (0, 1)]
    return np.column_stack(classes).ravel()


def fit_network(
    network: SpectralCNN,
    training: LabeledInputs,
    validation: LabeledInputs,
    epochs: int,
    seed: int,
    progress: Progress,
) -> int:
    """Train one fold with early stopping, and restore the weights with the lowest validation loss.

    Args:
        network: The network, trained in place.
        training: The training windows.
        validation: The validation windows.
        epochs: The maximum number of epochs.
        seed: The random seed.
        progress: Receives the validation loss.

    Returns:
        The best epoch.

    Raises:
        InputError: No training window is sharp.
    """
    (inputs, labels), rng = training, np.random.default_rng(seed)
    if labels.all():
        raise InputError("Nearly every window lies in a contour. Add images or regions that are sharp.")
    steps = min(math.ceil(len(labels) / BATCH_SIZE), MAX_EPOCH_STEPS)
    losses: list[float] = []
    best_state = {}

    def validate() -> None:
        sector_logits = torch.from_numpy(BlurClassifier([network]).predict_sector_logits(validation[0]))
        classes = [selection for selection in (validation[1], ~validation[1]) if selection.any()]
        losses.append(
            float(
                np.mean(
                    [compute_motion_loss(sector_logits[c], _to_targets(validation[1][c])) for c in classes]
                )
            )
        )
        if losses[-1] <= min(losses):
            best_state.update(copy.deepcopy(network.state_dict()))
        progress(len(losses) / epochs, "Training five folds", validation_loss=losses[-1])
        if len(losses) - 1 - np.argmin(losses) >= EARLY_STOPPING_EPOCHS:
            raise _EarlyStopError

    def sample_batch(step: int) -> tuple[torch.Tensor, torch.Tensor]:
        if step % steps == 0:
            validate()
        selection = sample_balanced_indices(labels, BATCH_SIZE, rng)
        return torch.from_numpy(inputs[selection]), _to_targets(labels[selection])

    schedule = Schedule(steps=steps * epochs, learning_rate=1e-3, seed=seed)
    with suppress(_EarlyStopError):
        train(
            network, sample_batch, compute_motion_loss, schedule, device=torch.device("cpu"), bfloat16=False
        )
        validate()
    network.load_state_dict(best_state)
    network.background.copy_(
        torch.from_numpy(inputs[sample_balanced_indices(labels, len(network.background), rng)])
    )
    return int(np.argmin(losses))


def _to_targets(labels: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.column_stack([~labels, labels])).float()


SHAP_SPECTRA = 2000


def run_blur_training(request: BlurTrainingRequest, progress: Progress) -> Result:
    """Train and test a five-fold model, and save it in the request's output directory.

    Args:
        request: The training directory and options.
        progress: Receives progress events.

    Returns:
        The test metrics, ROC curves and SHAP values.

    Raises:
        InputError: An image, a contour or an option is invalid, or there are too few patients.
    """
    return run_reserved(request, Path(request.output), partial(_train_model, request, progress))


def _train_model(request: BlurTrainingRequest, progress: Progress) -> Result:
    if request.epochs < 1 or request.seed < 0:
        raise InputError("Training needs at least one epoch, and a seed that is not negative.")
    result, rng = Result("Training a blur model", ""), np.random.default_rng(request.seed)
    examples = read_examples(
        request.directory, request.pixel_size, result.warnings, progress.create_subrange(0, 0.3)
    )
    patients = group_by_patient(examples)
    folds = assign_folds(patients, np.array([e.labels.any() for e in examples]), rng)
    inputs = to_decibels(np.concatenate([e.power for e in examples]), request.radial)
    labels = np.concatenate([e.labels for e in examples])
    counts = [len(e.labels) for e in examples]
    window_folds = np.repeat(folds, counts)
    test = window_folds == TEST_FOLD
    starter = None if request.radial or request.from_scratch else open_model(BUNDLED_MODEL)

    networks, epochs, sector_logits = [], dict[int, int](), np.zeros(inputs.shape[:2])
    for fold in range(FOLDS):
        torch.manual_seed(request.seed + fold)
        untrained = SpectralCNN(1 if request.radial else SECTORS, RINGS)
        network = copy.deepcopy(BlurClassifier.load(starter).networks[0]) if starter else untrained
        in_fold = window_folds == fold
        training, validation = (
            (inputs[selection], labels[selection]) for selection in (~in_fold & ~test, in_fold)
        )
        part = progress.create_subrange(0.3 + 0.12 * fold, 0.42 + 0.12 * fold)
        epochs[fold] = fit_network(network, training, validation, request.epochs, request.seed + fold, part)
        sector_logits[in_fold] = BlurClassifier([network]).predict_sector_logits(inputs[in_fold])
        networks.append(network)
    classifier = BlurClassifier(networks)
    sector_logits[test] = classifier.predict_sector_logits(inputs[test])

    progress(0.9, "Testing and explaining")
    windows = compute_blur_probability(sector_logits)
    threshold, metrics = _evaluate_images(
        examples, np.split(sector_logits, np.cumsum(counts)[:-1]), folds == TEST_FOLD
    )
    auroc = compute_auroc(windows[test], labels[test])
    metrics = {"window_auroc": auroc, **metrics}
    tested = (
        f"{(folds == TEST_FOLD).sum()} images of {len(set(patients[folds == TEST_FOLD]))} held-out patient(s)"
    )
    card = create_blur_card(
        inputs.shape[1],
        threshold,
        name=request.output.resolve().name,
        title="Site blur model",
        trained_on=f"{(folds != TEST_FOLD).sum()} of the site's mammograms with its own contours"
        + (f", starting from {BUNDLED_MODEL}." if starter else "."),
        validated_on=f"The site's own contours on {tested}.",
        validation=metrics,
        license="The site's own",
        credit=starter.card.credit if starter else "",
    )
    result.model, result.measurements = card.get_provenance(), {"threshold": threshold, "test": metrics}
    result.settings = {
        key: value for key, value in asdict(request).items() if key not in ("directory", "output")
    }
    result.finding = (
        f"Window AUROC {'not measurable' if auroc is None else f'{auroc:.3f}'} on {tested}. "
        f"The five folds chose the threshold {threshold:.2f}."
    )
    rows: list[tuple[Cell, ...]] = []
    for fold in (*range(FOLDS), TEST_FOLD):
        in_fold = window_folds == fold
        sizes = (len(set(patients[folds == fold])), int(in_fold.sum()), int(labels[in_fold].sum()))
        name = "test" if fold == TEST_FOLD else f"fold {fold + 1}"
        rows.append((name, *sizes, epochs.get(fold), compute_auroc(windows[in_fold], labels[in_fold])))
    columns = ("set", "patients", "windows", "blurred_windows", "best_epoch", "window_auroc")
    result.tables["folds"] = Table("Folds and the outer test set", columns, rows)
    background = inputs[~test][sample_balanced_indices(labels[~test], SHAP_SPECTRA, rng)]
    curves = {"five folds": (windows[~test], labels[~test]), "test set": (windows[test], labels[test])}
    _add_charts(
        result, curves, _compute_shap_by_class(classifier, (inputs[test], labels[test]), background, rng)
    )
    progress(1, "Saving the model")
    save_model(request.output, card, *(network.state_dict() for network in networks), half=True)
    return result


def _evaluate_images(
    examples: list[Example], sector_logits: list[np.ndarray], test: np.ndarray
) -> tuple[float, dict[str, float | None]]:
    """Select the threshold on the folds alone, and return it with the test set's image-level metrics."""
    decisions = [
        aggregate_windows(logits, e.centers_mm) for logits, e in zip(sector_logits, examples, strict=True)
    ]
    scores, blurred = np.array([d.score for d in decisions]), np.array([e.blurred for e in examples])
    if blurred[~test].all():  # Without a sharp image, the threshold is selected on windows.
        selection = np.flatnonzero(~test)
        pooled = np.concatenate([decisions[i].probability for i in selection])
        threshold = select_threshold(pooled, np.concatenate([examples[i].labels for i in selection]))
    else:
        threshold = select_threshold(scores[~test], blurred[~test])
    is_correct = (scores >= threshold) == blurred
    return threshold, {
        "image_auroc": compute_auroc(scores[test], blurred[test]),
        "image_sensitivity": float(is_correct[test & blurred].mean()),
        "image_specificity": float(is_correct[test & ~blurred].mean()) if (test & ~blurred).any() else None,
    }


def _compute_shap_by_class(
    classifier: BlurClassifier, test: LabeledInputs, background: np.ndarray, rng: np.random.Generator
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    inputs, labels = test
    groups = {"blurred": inputs[labels], "sharp": inputs[~labels]}
    return {
        name: compute_mean_and_error(
            explain_spectra(classifier, rng.permutation(spectra)[: SHAP_SPECTRA // 2], background)
        )
        for name, spectra in groups.items()
        if len(spectra)
    }


def _add_charts(
    result: Result, curves: dict[str, LabeledInputs], shap: dict[str, tuple[np.ndarray, np.ndarray]]
) -> None:
    caption = "Left: ROC of single windows. Right: mean SHAP values of the test set's windows, by class."
    with open_chart(result.figures, caption, panels=2) as (left, is_correct):
        left.plot((0, 1), (0, 1), color="0.7", linewidth=0.8)
        for name, (scores, labels) in curves.items():
            if (auroc := compute_auroc(scores, labels)) is not None:
                left.plot(*compute_roc(scores, labels)[:2], label=f"{name}: {auroc:.3f}")
        left.set(xlabel="1 - specificity", ylabel="Sensitivity")
        left.legend(loc="lower right")
        plot_shap(is_correct, shap)
    false_positive_rates, true_positive_rates, thresholds = compute_roc(*curves["five folds"])
    indices = np.unique(
        np.searchsorted(false_positive_rates + true_positive_rates, np.linspace(0, 2, 25)).clip(
            max=len(false_positive_rates) - 1
        )
    )
    rows = [
        tuple(row)
        for row in np.column_stack([thresholds, false_positive_rates, true_positive_rates])[indices]
        .round(4)
        .tolist()
    ]
    result.tables["roc"] = Table(
        "ROC of the folds' windows", ("threshold", "false_rate", "sensitivity"), rows
    )
    columns = {
        f"{name}_{part}": values
        for name, pair in shap.items()
        for part, values in zip(("shap", "error"), pair, strict=True)
    }
    result.tables["shap"] = build_frequency_table("SHAP values by frequency", columns, result)
