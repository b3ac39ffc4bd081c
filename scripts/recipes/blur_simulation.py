"""The training simulator: motion, and every kind of imaging chain, applied to spectra of real windows.

Motion smears anatomy before photons are counted, so W = |H|^2 W_anatomy + W_noise. Each window is split
into those two parts by a fit, and only the first is blurred. All else is drawn alike for both classes.
"""

import itertools
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import ndimage

from oncoslice.blur.mammogram import Mammogram
from oncoslice.blur.spectra import (
    ANGLES,
    FREQUENCIES,
    RINGS,
    SECTORS,
    compute_wiener_spectra,
    get_ring_frequencies,
)
from oncoslice.blur.windows import create_windows

FIT_RINGS = 42
"""The fit reaches 6.5 cycles/mm, past the network's input, since noise shows best there."""
SHORTEST_MM, LONGEST_MM = 0.3, 1.6


@dataclass(frozen=True)
class Tissue:
    """Spectra by window, sector and ring, and the odds that their power is anatomy and not noise."""

    power: np.ndarray
    odds: np.ndarray

    @classmethod
    def join(cls, parts: list["Tissue"]) -> "Tissue":
        """Concatenate the windows of `parts`."""
        return cls(np.concatenate([p.power for p in parts]), np.concatenate([p.odds for p in parts]))

    def apply_motion(self, transfer: np.ndarray) -> np.ndarray:
        """Return the power after the anatomy alone is filtered by `transfer`."""
        return np.asarray(self.power * (1 + transfer * self.odds) / (1 + self.odds))


def separate_noise(power: np.ndarray) -> Tissue:
    """Fit f^-b + c exp(-f / d) to each window's `FIT_RINGS` rings, with one noise color d for the image."""
    f = get_ring_frequencies(FIT_RINGS)
    decays, slopes, crossings = (2.5, 3.5, 5, 8, 15, 100), np.arange(2.4, 3.9, 0.2), np.geomspace(0.4, 6, 30)
    d, b, c = np.array(list(itertools.product(decays, slopes, crossings))).T[..., None]
    anatomy, noise = (f / c) ** -b, np.exp((c - f) / d)
    level = np.log(power)
    templates, radial = np.log(anatomy + noise)[:, 2:], level.mean(1)[:, 2:]
    templates, radial = (x - x.mean(1, keepdims=True) for x in (templates, radial))
    fit_error = ((templates**2).sum(1) - 2 * radial @ templates.T).reshape(len(power), len(decays), -1)
    color = fit_error.min(2).sum(0).argmin()
    odds = (anatomy / noise).reshape(len(decays), -1, FIT_RINGS)[color, fit_error[:, color].argmin(1), None]
    # Ducts and ligaments run one way, so the anatomy's fraction varies with direction as the power does.
    weight = (odds / (1 + odds)) ** 2 * f
    anisotropy = ((level - level.mean(1, keepdims=True)) * weight).sum(2) / weight.sum(2)
    odds = odds * np.exp(ndimage.gaussian_filter1d(anisotropy, 0.7, axis=1, mode="wrap"))[..., None]
    return Tissue(power[..., :RINGS], odds[..., :RINGS].astype(np.float32))


def sample_tissue(mammogram: Mammogram, rng: np.random.Generator, passes: int = 8) -> Tissue:
    """Sample densely spaced windows. Perturbing the pixel size makes anatomy coarser, finer or stretched."""
    parts = []
    for _ in range(passes):
        rows, columns = np.array(mammogram.spacing) * np.exp(
            rng.uniform(-0.25, 0.25) + rng.normal(0, 0.04, 2)
        )
        windows = create_windows(mammogram.pixels, (rows, columns), overlap=0.75)
        windows = replace(windows, corners=rng.permutation(windows.corners)[:150])
        parts.append(separate_noise(compute_wiener_spectra(mammogram.pixels, windows, FIT_RINGS)))
    return Tissue.join(parts)


def sample_motion_transfer(length: float, angle: float, rng: np.random.Generator) -> np.ndarray:
    """Return |H|^2 by sector and ring for a random path of `length` mm: a drift, jerk, tremor or arc."""
    t = (np.arange(24) + 0.5) / 24
    along = [
        t,
        t,
        t ** rng.uniform(0.5, 2),
        np.tanh((t - rng.uniform(0.3, 0.7)) * rng.uniform(3, 15)),
        np.sin(2 * np.pi * (t * rng.uniform(0.5, 2) + rng.random())),
        np.cumsum(rng.gamma(0.7, size=len(t))),
    ][rng.integers(6)]
    along = (along - along.min()) / np.ptp(along) * length * (1 - 1 / len(t))
    across = np.sin(np.pi * (t * rng.uniform(0.7, 2) + rng.random())) * length * 0.35 * rng.random() ** 2
    angles = (ANGLES[:, None] + np.array([-0.4, 0, 0.4]) * np.pi / SECTORS - angle)[..., None]
    shift = (np.cos(angles) * along + np.sin(angles) * across).astype(np.float32)
    phase = (2 * np.pi * FREQUENCIES).astype(np.float32)[:, None] * shift[:, :, None]
    power = (np.cos(phase).mean(-1) ** 2 + np.sin(phase).mean(-1) ** 2).mean(1)
    return np.asarray(ndimage.convolve1d(power, [1 / 12, 5 / 6, 1 / 12], axis=1, mode="nearest"))


@cache
def _get_motion_bank() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    lengths = SHORTEST_MM * (LONGEST_MM / SHORTEST_MM) ** rng.random(4000) ** 1.3
    angles = rng.uniform(0, np.pi, len(lengths))
    return np.stack(
        [sample_motion_transfer(length, a, rng) for length, a in zip(lengths, angles, strict=True)]
    ), angles


@cache
def _get_length_bank() -> tuple[np.ndarray, np.ndarray]:
    """Lengths extend beyond 0.3 to 1.6 mm, so that estimates are not biased at the ends of that range."""
    rng = np.random.default_rng(0)
    lengths = 0.1 + 1.9 * rng.random(3000) ** 1.3
    return np.stack([sample_motion_transfer(mm, rng.uniform(0, np.pi), rng) for mm in lengths]), lengths


class RandomSampler:
    """Random numbers that broadcast over (window, sector, ring)."""

    def __init__(self, rng: np.random.Generator, count: int) -> None:
        self.rng, self.shape = rng, (count, 1, 1)

    def sample_uniform(self, low: float, high: float) -> np.ndarray:
        """Sample uniformly between `low` and `high`."""
        return self.rng.uniform(low, high, self.shape).astype(np.float32)

    def sample_bernoulli(self, probability: float) -> np.ndarray:
        """Sample booleans that are true with `probability`."""
        return self.sample_uniform(0, 1) < probability

    def sample_angles(self) -> np.ndarray:
        """Each sector's angle from a random direction."""
        return ANGLES[:, None].astype(np.float32) - self.sample_uniform(0, np.pi)


F = FREQUENCIES.astype(np.float32)


def sample_training_batch(
    tissue: Tissue, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return spectra, half of them blurred, and target probabilities for "sharp" and for each sector."""
    sampler = RandomSampler(rng, count)
    anatomy, noise = _sample_anatomy_and_noise(tissue, sampler)
    transfers, angles = _get_motion_bank()
    indices, blurred = rng.integers(len(angles), size=count), np.arange(count) % 2 == 1
    motion = np.where(blurred[:, None, None], transfers[indices], 1)
    motion = motion + (1 - motion) * sampler.sample_bernoulli(0.1) * sampler.sample_uniform(
        0, 0.15
    )  # Part of it stayed still.
    # An image that was smeared after acquisition has lost its noise too, and still counts as blurred.
    noise = noise * np.where(sampler.sample_bernoulli(0.06), motion + 1e-3, 1)
    power = apply_imaging_chain(anatomy * motion, noise, sampler)

    direction_weights = np.exp(12 * np.cos(2 * (ANGLES - angles[indices, None])))
    targets = np.column_stack(
        [~blurred, blurred[:, None] * direction_weights / direction_weights.sum(1, keepdims=True)]
    )
    return power, targets.astype(np.float32)


def sample_length_batch(
    tissue: Tissue, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return blurred spectra, and the length in mm of each one's motion."""
    sampler = RandomSampler(rng, count)
    anatomy, noise = _sample_anatomy_and_noise(tissue, sampler)
    transfers, lengths = _get_length_bank()
    indices = rng.integers(len(lengths), size=count)
    stationary_fraction = sampler.sample_bernoulli(0.3) * sampler.sample_uniform(0, 0.5) ** 2
    motion = transfers[indices] * (1 - stationary_fraction) + stationary_fraction
    noise = noise * np.where(sampler.sample_bernoulli(0.06), motion + 1e-3, 1)
    return apply_imaging_chain(anatomy * motion, noise, sampler), lengths[indices].astype(np.float32)


def _sample_anatomy_and_noise(tissue: Tissue, sampler: RandomSampler) -> tuple[np.ndarray, np.ndarray]:
    """A real window, often with a second one laid over it, as in a thicker breast."""
    parts = []
    for _ in range(2):
        indices = sampler.rng.integers(len(tissue.power), size=sampler.shape[0])
        power, odds = tissue.power[indices], tissue.odds[indices]
        radial = odds.mean(1, keepdims=True)  # The split is an estimate, so it is varied as well.
        odds = (
            radial
            * (odds / radial) ** sampler.sample_uniform(0, 1.2)
            * np.exp(sampler.sample_uniform(-0.8, 0.6))
        )
        power = power / power[..., 3:8].mean((1, 2), keepdims=True)
        parts.append(np.stack([power * odds, power]) / (1 + odds))
    second = np.roll(parts[1], sampler.rng.integers(SECTORS), axis=2)
    anatomy, noise = parts[0] + second * sampler.sample_bernoulli(0.3) * sampler.sample_uniform(0, 1) ** 2
    anisotropy = (
        sampler.sample_bernoulli(0.5) * sampler.sample_uniform(0, 0.5) * np.cos(2 * sampler.sample_angles())
    )
    anatomy = anatomy * F ** (sampler.sample_uniform(-0.4, 0.3) + 0.2 * anisotropy) * np.exp(anisotropy)
    edge = np.exp(
        sampler.sample_uniform(8, 60) * (np.cos(2 * sampler.sample_angles()) - 1)
    ) * F ** -sampler.sample_uniform(1.5, 3.5)
    return anatomy + sampler.sample_bernoulli(0.1) * np.exp(
        sampler.sample_uniform(0, 5)
    ) * edge, noise  # A fold, wire or implant.


def apply_imaging_chain(anatomy: np.ndarray, noise: np.ndarray, sampler: RandomSampler) -> np.ndarray:
    """Return the power spectra after a random detector, dose, post-processing and grid."""

    def compute_gaussian_mtf(sigma_mm: np.ndarray, unevenness: float) -> np.ndarray:
        stretch = 1 + sampler.sample_uniform(0, unevenness) * np.cos(2 * sampler.sample_angles())
        return np.asarray(np.exp(-((2 * np.pi * sigma_mm * F) ** 2) * stretch))

    def sample_noise_floor(power: np.ndarray) -> np.ndarray:
        scatter = sampler.rng.standard_normal(power.shape, np.float32) * 0.13 / np.sqrt(F)
        return np.asarray(power[..., -6:].mean((1, 2), keepdims=True) * np.exp(scatter))

    # The focal spot or a phosphor softens anatomy and leaves noise sharp, much as motion does, but evenly.
    anatomy = anatomy * compute_gaussian_mtf(
        sampler.sample_bernoulli(0.5) * sampler.sample_uniform(0, 0.17), 0.12
    )
    noise = noise * np.exp(sampler.sample_uniform(-1.2, 0.7))
    lower_dose = (
        sampler.sample_bernoulli(0.4) * np.exp(sampler.sample_uniform(-1.5, 2.2)) * sample_noise_floor(noise)
    )
    power = anatomy + noise + lower_dose * np.exp((4 - F) * sampler.sample_uniform(0, 0.3))
    electronic = sample_noise_floor(power) * np.exp(-18 * sampler.sample_uniform(0, 1) ** 2)

    power = power * compute_gaussian_mtf(
        sampler.sample_bernoulli(0.4) * 0.25 * sampler.sample_uniform(0, 1) ** 1.5, 0.1
    )
    power = power * compute_gaussian_mtf(
        sampler.sample_bernoulli(0.3) * sampler.sample_uniform(0, 0.04), 1
    )  # A scanner's two axes differ.
    pitch, angles = sampler.sample_uniform(0.03, 0.15), sampler.sample_angles()
    aperture = (np.sinc(pitch * F * np.cos(angles)) * np.sinc(pitch * F * np.sin(angles))) ** 2
    power = power * np.where(sampler.sample_bernoulli(0.3), aperture, 1) + electronic

    sharpening = 1 + sampler.sample_bernoulli(0.4) * sampler.sample_uniform(0, 2) * (
        1 - compute_gaussian_mtf(sampler.sample_uniform(0.05, 0.6), 0)
    )
    power = power * sharpening**2 * F ** sampler.sample_uniform(-0.3, 0.3)
    angles, peak = (
        sampler.sample_angles(),
        sampler.sample_uniform(0.5, 4.5),
    )  # Grid lines make a spot, and scan lines a streak.
    along = (F * np.abs(np.cos(angles)) - peak) * sampler.sample_bernoulli(0.75)
    lines = np.exp(-(along**2 + (F * np.sin(angles)) ** 2) / sampler.sample_uniform(0.08, 0.25) ** 2)
    power = power * (1 + sampler.sample_bernoulli(0.2) * np.exp(sampler.sample_uniform(-1, 3)) * lines)

    last = np.where(sampler.sample_bernoulli(0.06), sampler.sample_uniform(19, RINGS), RINGS).astype(
        int
    )  # Pixels over 0.11 mm.
    return np.take_along_axis(power, np.minimum(np.arange(RINGS), last), axis=2)
