"""From a click to the outline and its table, on phantoms the size of real scans.

PYTHONPATH=Testing python Testing/benchmarks/headneck_click.py

The panel runs in the test host, with a warm worker.
"""

import time

import numpy as np
from slicer_host.driver import Host

from oncoslice.headneck.synthetic import NODE, PRIMARY, Ellipsoid, generate_patient
from oncoslice.scene.folders import add_nodes
from oncoslice.scene.volumes import create_volume_node

LESIONS = (
    PRIMARY,
    NODE,
    Ellipsoid((40, 10, -235), (7, 7, 9), 55, 7),
    Ellipsoid((-30, -20, -270), (10, 9, 9), 55, 6),
)
STUDIES = {"Head and neck": (-345, 15), "Whole body": (-900, 15)}


def click(host, panel, lesion):
    start_time = time.perf_counter()
    panel.form["points"].AddControlPoint(np.multiply(lesion.center, (-1, -1, 1)).tolist())
    host.settle()
    host.finish(panel.controls)
    assert not panel.controls.status.text, panel.controls.status.text
    return time.perf_counter() - start_time


def main():
    host = Host()
    for title, extent in STUDIES.items():
        scans = generate_patient(LESIONS, extent, (420 / 511, 265 / 511, 3.0))
        add_nodes({name: create_volume_node(image) for name, image in scans.items()}, title)
        panel = host.open_panel("HeadNeckSeg")
        host.click(panel.click_button)
        host.finish(panel.controls)
        cold = click(host, panel, NODE)
        host.scene.RemoveNode(panel.results.result.node)
        host.settle()
        first, *further = (click(host, panel, lesion) for lesion in LESIONS)
        print(
            f"{title}, CT {scans['ct'].GetSize()}: very first {cold:.2f} s; warm: first lesion {first:.2f} s,"
        )
        print("  further ones", *(f"{seconds:.2f}" for seconds in further), flush=True)
        host.reset()


if __name__ == "__main__":
    main()
