"""Explain a window's classification by its spectrum, and by SHAP values for each frequency ring."""

from collections.abc import Callable
from typing import Any

import numpy as np

from oncoslice.blur.assessment import MAX_SHARP_PROBABILITY, Assessment, compute_blur_probability
from oncoslice.blur.classifier import BlurClassifier
from oncoslice.blur.spectra import FREQUENCIES
from oncoslice.blur.windows import MIN_WINDOWS, WINDOW_MM
from oncoslice.core.errors import InputError
from oncoslice.reports.charts import open_chart
from oncoslice.results import Result, Table


def sample_shap_values(
    predict: Callable[[np.ndarray], np.ndarray], spectra: np.ndarray, background: np.ndarray, seed: int = 0
) -> np.ndarray:
    """Draw one unbiased sample of each spectrum's SHAP values.

    The rings of a background spectrum are replaced one at a time in random order, and each ring is
    assigned the resulting change. A sample therefore sums to the difference between the two predictions.

    Args:
        predict: Maps a batch of spectra to probabilities.
        spectra: The spectra to explain.
        background: The baseline spectra.
        seed: The random seed.

    Returns:
        The samples, as (spectrum, ring).
    """
    rng = np.random.default_rng(seed)
    count, rings = len(spectra), spectra.shape[-1]
    ring_order = rng.permuted(np.tile(np.arange(rings), (count, 1)), axis=1)
    baseline = background[np.resize(rng.permutation(len(background)), count)]
    steps = [predict(np.where(ring_order[:, None] < step, spectra, baseline)) for step in range(rings + 1)]
    return np.take_along_axis(np.diff(steps, axis=0).T, ring_order, axis=1)


def compute_mean_and_error(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Average `samples` along the first axis.

    Args:
        samples: At least one sample, as (sample, ...).

    Returns:
        The mean and its standard error, which is 0 for a single sample.
    """
    return samples.mean(0), samples.std(0, ddof=min(len(samples) - 1, 1)) / np.sqrt(len(samples))


SHAP_SAMPLE_COUNT = 500


def add_explanation(
    result: Result,
    name: str,
    assessment: Assessment,
    classifier: BlurClassifier,
    pixel: tuple[float, float] | None,
) -> None:
    """Add one window's spectrum and SHAP values to a result, as a table and a figure.

    Args:
        result: The result to extend.
        name: The image's name.
        assessment: The image's assessment.
        classifier: The blur model.
        pixel: The column and row to explain. By default, the most blurred window.

    Raises:
        InputError: No window is near `pixel`.
    """
    index = _select_window(assessment, pixel)
    window, background = assessment.inputs[index], classifier.background
    sector_logits = classifier.predict_sector_logits(window[None])[0]
    sharp_inputs = assessment.inputs[assessment.decision.probability < MAX_SHARP_PROBABILITY]
    sharp, source = (
        (sharp_inputs, "this image")
        if len(sharp_inputs) >= MIN_WINDOWS
        else (background[::2], "the training set")
    )
    motion_sector = int(sector_logits.argmax())
    curves = {
        "along_motion_db": window[motion_sector],
        "across_motion_db": window[motion_sector - len(window) // 2],
    }
    curves = curves if len(window) > 1 else {"window_db": window[0]}
    # Motion does not affect the lowest frequencies, so the curves are aligned there.
    curves = {key: curve - window[:, :2].mean() for key, curve in curves.items()}
    curves["sharp_tissue_db"] = sharp.mean((0, 1)) - sharp[..., :2].mean()
    shap, error = compute_mean_and_error(
        explain_spectra(classifier, np.repeat(window[None], SHAP_SAMPLE_COUNT, axis=0), background)
    )

    row, column = assessment.windows.get_center_pixel(index)
    probability = float(compute_blur_probability(sector_logits))
    location = f"{name}: the window at column {column}, row {row}"
    result.measurements["window"] = {"file": name, "column": column, "row": row, "probability": probability}
    result.tables["spectrum"] = build_frequency_table(
        location, {**curves, "shap": shap, "shap_error": error}, result
    )
    caption = (
        f"{location}, which by itself has a blur probability of {probability:.2f}. Left: its spectrum beside "
        f"sharp tissue from {source}. Right: what each frequency adds to that probability."
    )
    with open_chart(result.figures, caption, panels=2) as (left, right):
        for key, curve in curves.items():
            left.plot(FREQUENCIES, curve, label=key.removesuffix("_db").replace("_", " "))
        left.set(xlabel="cycles/mm", ylabel="Normalized Wiener spectrum (dB)")
        left.legend()
        plot_shap(right, {"this window": (shap, error)})


def explain_spectra(classifier: BlurClassifier, inputs: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Draw one SHAP sample of the blur probability for each spectrum.

    Args:
        classifier: The classifier to explain.
        inputs: The network inputs, as (window, sector, ring).
        background: The baseline spectra, in the same format.

    Returns:
        The samples, as (window, ring).
    """
    return sample_shap_values(
        lambda spectra: compute_blur_probability(classifier.predict_sector_logits(spectra)),
        inputs,
        background,
    )


def build_frequency_table(title: str, columns: dict[str, np.ndarray], result: Result) -> Table:
    """Build a table with one row per frequency ring.

    Args:
        title: The table title.
        columns: One value per ring, by column name.
        result: The result whose model supplies the validation note.

    Returns:
        The table, with the frequency in cycles/mm first and the note last.
    """
    values = np.column_stack([FREQUENCIES, *columns.values()]).round(5).tolist()
    validated_on = (result.model or {})["validated_on"]
    rows = [(*row, validated_on) for row in values]
    return Table(title, ("cycles_per_mm", *columns, "validated_on"), rows)


def plot_shap(axes: Any, groups: dict[str, tuple[np.ndarray, np.ndarray]]) -> None:
    """Plot SHAP values against frequency in cycles/mm.

    Args:
        axes: The Matplotlib axes.
        groups: The mean SHAP values and standard errors per ring, by legend label.
    """
    axes.axhline(0, color="0.7", linewidth=0.8)
    for label, (mean, error) in groups.items():
        axes.errorbar(FREQUENCIES, mean, error, marker=".", label=label)
    axes.set(xlabel="cycles/mm", ylabel="SHAP value, with standard error")
    axes.legend()


def _select_window(assessment: Assessment, pixel: tuple[float, float] | None) -> int:
    if pixel is None:
        return assessment.worst_index
    distance = np.abs(assessment.windows.centers_mm - np.multiply(pixel[::-1], assessment.windows.spacing))
    nearest = int((distance**2).sum(1).argmin())
    if not distance[nearest].max() <= WINDOW_MM:
        raise InputError(
            f"No window lies at column {pixel[0]:.0f}, row {pixel[1]:.0f}. Point into the breast."
        )
    return nearest
