"""A motion simulator for testing only. It shares no code or model with the one used in training.

That one scales window spectra by a fitted share of anatomy. This one works on pixels: it averages the whole
image along a random path, which also smears the noise, and then adds fresh noise with exactly the spectrum
that went missing. The noise is measured in small patches, with no model of anatomy.
"""

import numpy as np
from scipy import fft, ndimage

from oncoslice.blur.breast_mask import upsample

PATCH = 64


class MotionSimulator:
    def __init__(self, pixels, pixel_mm, breast, noise_factor=1):
        self.pixels, self.pixel_mm, self.breast = pixels.astype(np.float32), pixel_mm, breast
        inside = upsample(breast, pixels.shape) > 0.5
        self.box = ndimage.find_objects(ndimage.maximum_filter(inside, 41).view(np.uint8))[0]
        self.crop = self.pixels[self.box]
        self.shape = tuple(fft.next_fast_len(n + 64, real=True) for n in self.crop.shape)
        padding = [(32, m - n - 32) for n, m in zip(self.crop.shape, self.shape, strict=True)]
        self.spectrum = fft.rfft2(np.pad(self.crop, padding, mode="reflect"))
        self.noise, self.noise_level = self._measure_noise(inside[self.box], noise_factor)

    def _measure_noise(self, inside, noise_factor):
        """Noise is the whole spectrum from where it flattens to under 1/f, at the latest 4 cycles/mm.

        Below that, anatomy hides it. It is assumed flat, or rising like 1/f to `noise_factor` times that.
        """
        rows, columns = (n // PATCH for n in self.crop.shape)

        def to_tiles(array):
            return (
                array[: rows * PATCH, : columns * PATCH].reshape(rows, PATCH, columns, PATCH).swapaxes(1, 2)
            )

        patches, full = to_tiles(self.crop), to_tiles(inside).all((2, 3))
        taper = np.outer(np.blackman(PATCH), np.blackman(PATCH))
        power = np.abs(fft.fft2((patches - patches.mean((2, 3), keepdims=True)) * taper)) ** 2
        power /= (taper**2).sum()
        f = fft.fftfreq(PATCH, self.pixel_mm)
        radius = np.hypot(f[:, None], f)
        fine = power[..., (radius > 3.5) & (radius < 7)].mean(2)
        full &= fine > 0
        mean_spectrum = (power[full] / fine[full][:, None, None]).mean(0)
        rings = np.round(radius / f[1]).astype(int)
        profile = ndimage.mean(mean_spectrum, rings, np.arange(PATCH // 2))
        last = round(4 / f[1])
        knee = next((r for r in range(3, last) if profile[r] / profile[r + r // 2] < (r + r // 2) / r), last)
        below = profile[knee] * np.minimum(knee / np.maximum(rings, 1), noise_factor)
        mean_spectrum = fft.fftshift(np.where(rings < knee, below, mean_spectrum))
        at = np.meshgrid(fft.fftfreq(self.shape[0]), fft.rfftfreq(self.shape[1]), indexing="ij")
        noise = ndimage.map_coordinates(
            mean_spectrum, np.array(at) * PATCH + PATCH // 2, order=1, mode="nearest"
        )
        nearest = ndimage.distance_transform_edt(~full, return_distances=False, return_indices=True)
        noise_level = upsample(np.sqrt(fine[tuple(nearest)]), (rows * PATCH, columns * PATCH))
        rest = [(0, n % PATCH) for n in self.crop.shape]
        return noise.astype(np.float32), np.pad(noise_level, rest, mode="edge") * inside

    def simulate(self, length_mm, angle, rng, region=None):
        """The image after wandering `length_mm` from end to end, in `region` (cells) or all over."""
        heading = np.cumsum(rng.normal(0, 0.1, 48))
        speed = np.exp(ndimage.gaussian_filter1d(rng.normal(0, 1.5, 48), 5))
        path = np.cumsum(speed * np.exp(1j * heading))
        path = (path - path.mean()) / (path[-1] - path[0]) * length_mm / self.pixel_mm * np.exp(1j * angle)
        down = np.exp(-2j * np.pi * np.outer(fft.fftfreq(self.shape[0]), path.imag)).astype(np.complex64)
        across = np.exp(-2j * np.pi * np.outer(path.real, fft.rfftfreq(self.shape[1]))).astype(np.complex64)
        smear = down @ across / len(path)
        missing = np.sqrt(self.noise * np.maximum(1 - np.abs(smear) ** 2, 0))
        inner = tuple(slice(32, 32 + n) for n in self.crop.shape)
        moved = fft.irfft2(self.spectrum * smear, self.shape)[inner]
        new_noise = fft.irfft2(fft.rfft2(rng.standard_normal(self.shape, np.float32)) * missing, self.shape)[
            inner
        ]
        weight = 1 if region is None else upsample(region, self.pixels.shape)[self.box]
        result = self.pixels.copy()
        result[self.box] += weight * (moved - self.crop + new_noise * self.noise_level)
        return result


def sample_quarter_region(breast, rng):
    """A quarter of the breast: the part nearest to a random point in it, or one side of a straight cut."""
    cells = np.indices(breast.shape).transpose(1, 2, 0)
    if rng.random() < 0.5:
        distance = np.linalg.norm(cells - rng.choice(np.argwhere(breast)), axis=2)
    else:
        distance = cells @ rng.normal(size=2)
    return distance <= np.quantile(distance[breast], 0.25)
