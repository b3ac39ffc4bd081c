"""From an add or remove click to the outline and its table, in both panels and in the console.

PYTHONPATH=Testing python Testing/benchmarks/correction_click.py DATA/glioma/BraTS2021_00005

The panels run in the test host, with a warm worker: on the real exam, and on a whole-body phantom.
"""

import sys
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from slicer_host.driver import Host

from oncoslice.headneck.synthetic import NODE, PRIMARY, generate_patient
from oncoslice.imaging.geometry import get_foreground_points
from oncoslice.scene.folders import add_nodes
from oncoslice.scene.volumes import create_volume_node


def time_clicks(host, module, images, points_lps, **arguments):
    """Run the task, then remove and add again at each point."""
    nodes = {name: create_volume_node(image) for name, image in images.items()}
    add_nodes(nodes, "Study")
    panel = host.open_panel(module)
    panel.results.select(panel.logic.run(**nodes, **arguments))
    section = panel.corrections
    for point in points_lps:
        for button in section.remove_button, section.add_button:
            host.click(button)
            host.finish(section.controls)
            start_time = time.perf_counter()
            section.placement.points.AddControlPoint(np.multiply(point, (-1, -1, 1)).tolist())
            host.settle()
            host.finish(section.controls)
            print(f"{module}: {time.perf_counter() - start_time:.2f} s. {section.controls.status.text}")
    for method in panel.logic.removePoint, panel.logic.addPoint:
        start_time = time.perf_counter()
        method(panel.results.result, np.multiply(points_lps[0], (-1, -1, 1)).tolist())
        finding = panel.results.result.finding  # Waits for the measurement.
        print(f"{module}, console: {time.perf_counter() - start_time:.2f} s. {finding}")
    host.reset()


def main():
    host, directory = Host(), Path(sys.argv[1])
    images = {
        name: sitk.ReadImage(directory / f"{directory.name}_{name}.nii.gz")
        for name in ("t1ce", "t1", "flair", "seg")
    }
    points = np.random.default_rng(0).choice(get_foreground_points(images.pop("seg") == 4), 3)
    time_clicks(host, "GlioSeg", images, points, stage="preop")
    centers = np.array([PRIMARY.center, NODE.center])
    images = generate_patient(extent=(-900, 15), ct_spacing=(420 / 511, 265 / 511, 3.0))
    time_clicks(host, "HeadNeckSeg", images, centers, point=centers * (-1, -1, 1))


if __name__ == "__main__":
    main()
