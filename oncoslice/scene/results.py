"""Results as MRML nodes. All data is stored in node attributes, so it is saved with the scene."""

import json
import zlib
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import SimpleITK as sitk

from oncoslice.core.errors import OncoSliceError, describe_error
from oncoslice.core.versioned_json import parse_versioned_json
from oncoslice.core.warnings import TaskWarning, to_warning
from oncoslice.imaging.geometry import Grid, get_bounding_box, resample
from oncoslice.imaging.io.read import read_mask
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.jobs.run import Run, Steps
from oncoslice.jobs.threads import run_in_thread
from oncoslice.results import Result, Table
from oncoslice.scene import edits
from oncoslice.scene.application import Node, is_in_scene
from oncoslice.scene.folders import add_nodes
from oncoslice.scene.segmentations import create_segmentation_steps, read_cropped_steps
from oncoslice.scene.tables import create_table_node, fill_table
from oncoslice.scene.volumes import create_volume_steps

FORMAT = 1
RECORD, OUTPUT = "OncoSlice.Result", "OncoSlice.Output"
MAIN = ""
"""The key of the main segmentation among a result's segmentations."""


class SceneResult:
    """A result in the scene.

    Args:
        node: Its main node: the segmentation or, without one, the first table.
        original: The engine's result, if it is still in memory.

    Raises:
        OncoSliceError: `node` is not a result, or a later release wrote it.
    """

    def __init__(self, node: Node, original: Result | None = None) -> None:
        self.node = node
        self.original = original
        """The engine's result, including figures. Only the object that a run returns has it."""
        self._read_record()

    def __repr__(self) -> str:
        return f"<SceneResult '{self.node.GetName()}': {self.finding}>"

    @property
    def segmentation(self) -> Node:
        """The segmentation node, or `None` for a result without one."""
        return self.node if self.node.IsA("vtkMRMLSegmentationNode") else None

    @property
    def table(self) -> Node:
        """The main table, or `None` if the user has deleted them all."""
        return next(iter(self.tables.values()), None)

    @property
    def tables(self) -> dict[str, Node]:
        """The table nodes by key."""
        edits.flush_edits()
        return self._get_referenced_nodes("table")

    @property
    def maps(self) -> dict[str, Node]:
        """The volume nodes by key."""
        return self._get_referenced_nodes("map")

    @property
    def inputs(self) -> dict[str, Node]:
        """The inputs that are still in the scene."""
        return self._get_referenced_nodes("input")

    @property
    def extra_segmentations(self) -> dict[str, Node]:
        """Further editable segmentations by key, such as glioma's `preop_segmentation`."""
        return self._get_referenced_nodes("segmentation")

    @property
    def task(self) -> str:
        """The name of the task that computed the result."""
        return str(self.node.GetAttribute(edits.TASK))

    @property
    def background(self) -> Node | None:
        """The first input, on whose grid the result is defined."""
        keys = self._read_record()["input"]
        return self.inputs.get(keys[0]) if keys else None

    @property
    def finding(self) -> str:
        """The summary sentence for the current segmentation."""
        return str(self._get_current_summary()["finding"])

    @property
    def measurements(self) -> dict[str, Any]:
        """The measurements of the current segmentation."""
        return dict(self._get_current_summary()["measurements"])

    @property
    def warnings(self) -> list[TaskWarning]:
        """The warnings and notices for the current segmentation."""
        return list(self._get_current_summary()["warnings"])

    @property
    def edited(self) -> bool:
        """Whether a segmentation differs from the computed one."""
        edits.flush_edits()
        return self._read_record()["edited"] is not None

    @property
    def first(self) -> dict[str, Any]:
        """The finding, measurements, warnings and tables before any edit."""
        return _restore_warnings(self._read_record()["first"])

    @property
    def model(self) -> dict[str, Any] | None:
        """The model's provenance, or `None` if no model was run."""
        return self._read_record()["model"]

    @property
    def settings(self) -> dict[str, Any]:
        """The settings of the run."""
        return dict(self._read_record()["settings"])

    def read_segmentations(
        self, warnings: list[TaskWarning], keep_overlaps: bool = False
    ) -> tuple[dict[str, Segmentation], list[str]]:
        """Run `read_segmentations_steps` to completion.

        Args:
            warnings: The reader's warnings are appended to this list.
            keep_overlaps: Whether overlapping segments keep all their voxels.

        Returns:
            The segmentations by key, and the keys of the edited ones.
        """
        return Run(self.read_segmentations_steps(warnings, keep_overlaps)).wait()

    def read_segmentations_steps(
        self, warnings: list[TaskWarning], keep_overlaps: bool = False
    ) -> Steps[tuple[dict[str, Segmentation], list[str]]]:
        """Read the result's segmentation nodes, each cropped and in its own coordinate system.

        Args:
            warnings: The reader's warnings are appended to this list.
            keep_overlaps: Whether overlapping segments keep all their voxels.

        Returns:
            The segmentations by key, with the main one as `MAIN`, and the keys of the edited ones.
        """
        record, nodes = self._read_record(), {MAIN: self.node} | self.extra_segmentations
        stored = {MAIN: record["fingerprint"], **record.get("extra_fingerprints", {})}
        masks, edited_keys = {}, []
        for key, node in nodes.items():
            read = partial(read_mask, name=node.GetName(), warnings=warnings, keep_overlaps=keep_overlaps)
            masks[key] = yield from run_in_thread(read, (yield from read_cropped_steps(node)))
            if not np.allclose(
                (yield from run_in_thread(_compute_fingerprint, masks[key])), stored[key], 0, 1e-3
            ):
                edited_keys.append(key)
        return masks, edited_keys

    def remeasure_steps(
        self, measure: Callable[[dict[str, Segmentation]], Steps[Result]], keep_overlaps: bool = False
    ) -> Steps[None]:
        """Update the stored measurements and the tables. If measuring fails, they are cleared.

        Args:
            measure: Computes a result from the segmentations of `read_segmentations`.
            keep_overlaps: Whether overlapping segments keep all their voxels.

        Returns:
            The steps. They store nothing if the result is edited again or removed meanwhile.
        """
        warnings = list[TaskWarning]()
        try:
            masks, edited_keys = yield from self.read_segmentations_steps(warnings, keep_overlaps)
            result = (yield from measure(masks)) if edited_keys else None
        except Exception as error:
            result = Result("", f"The edited segmentation cannot be measured. {describe_error(error)}")
        if edits.is_pending(self.node) or not is_in_scene(self.node):
            return
        record = self._read_record()
        first = record["first"]
        edited = result and _summarize(replace(result, warnings=result.warnings + warnings))
        if json.dumps(edited) != json.dumps(record["edited"]):
            for key, node in self._get_referenced_nodes("table").items():
                table = (edited or first)["tables"].get(key) or first["tables"][key] | {"rows": []}
                fill_table(node, Table(**table))
            self.node.SetAttribute(RECORD, json.dumps(record | {"edited": edited}))

    def replace_result(self, result: Result) -> None:
        """Store a result as the unedited state.

        Args:
            result: The result, whose segmentation the node must already contain.
        """
        assert result.segmentation is not None
        self.original, fingerprint = None, _compute_fingerprint(result.segmentation)
        for key, node in self._get_referenced_nodes("table").items():
            fill_table(node, result.tables[key])
        changes = {"first": _summarize(result), "edited": None, "settings": result.settings}
        self.node.SetAttribute(
            RECORD, json.dumps(self._read_record() | changes | {"fingerprint": fingerprint})
        )

    def _read_record(self) -> dict[str, Any]:
        if not (text := self.node.GetAttribute(RECORD)):
            raise OncoSliceError(f"'{self.node.GetName()}' is not a result of OncoSlice.")
        return parse_versioned_json(text, FORMAT, f"The result '{self.node.GetName()}'")

    def _get_current_summary(self) -> dict[str, Any]:
        edits.flush_edits()
        record = self._read_record()
        return _restore_warnings(record["edited"] or record["first"])

    def _get_referenced_nodes(self, kind: str) -> dict[str, Node]:
        keys = self._read_record().get(kind, ())
        nodes = {key: self.node.GetNodeReference(f"OncoSlice.{kind}.{key}") for key in keys}
        return {key: node for key, node in nodes.items() if node is not None}


def add_result(
    result: Result, task: str, name: str, inputs: Mapping[str, Node] | None = None
) -> Steps[SceneResult]:
    """Create new nodes for a result, and add them all to the scene in the last step.

    Args:
        result: The engine's result.
        task: The task's name.
        name: The name of the folder, and the prefix of the nodes' names.
        inputs: The input nodes by key. The result is on the grid of the first.

    Returns:
        The result in the scene.

    Raises:
        OncoSliceError: The result has no segmentation, table or map.
    """
    model = result.model or {}
    tags = {"OncoSlice.Model": model.get("name", ""), "OncoSlice.ValidatedOn": model.get("validated_on", "")}
    tags = {tag: text for tag, text in tags.items() if text}
    nodes_by_name: dict[str, Node] = {}
    fingerprint = None
    if result.segmentation is not None:
        nodes_by_name[f"{name} segmentation"] = yield from create_segmentation_steps(
            result.segmentation, tags
        )
        fingerprint = yield from run_in_thread(_compute_fingerprint, result.segmentation)
    tables = {key: create_table_node(table) for key, table in result.tables.items()}
    maps, extras, extra_fingerprints = {}, {}, {}
    for key, segmentation in result.extra_segmentations.items():
        extras[key] = yield from create_segmentation_steps(segmentation, tags)
        extra_fingerprints[key] = yield from run_in_thread(_compute_fingerprint, segmentation)
    for key, image in result.maps.items():
        maps[key] = yield from create_volume_steps(image)
    yield None
    for key, node in (*tables.items(), *maps.items(), *extras.items()):
        title = f"{name} {key.replace('_', ' ')}"
        nodes_by_name[f"{title} ({len(nodes_by_name)})" if title in nodes_by_name else title] = node
    for node in nodes_by_name.values():
        for attribute, text in (tags | {OUTPUT: task}).items():
            node.SetAttribute(attribute, text)
        if model:
            node.SetDescription(f"Model: {model.get('name')}. Validated on: {model.get('validated_on')}")
    references = {"table": tables, "map": maps, "segmentation": extras, "input": inputs or {}}
    record = {
        "format": FORMAT,
        "model": result.model,
        "settings": result.settings,
        "fingerprint": fingerprint,
        "extra_fingerprints": extra_fingerprints,
        "first": _summarize(result),
        "edited": None,
        **{kind: list(nodes) for kind, nodes in references.items()},
    }
    if not nodes_by_name:
        raise OncoSliceError(f"{result.title} has no segmentation, table or map to put in a scene.")
    main_node = next(iter(nodes_by_name.values()))
    main_node.SetAttribute(edits.TASK, task)
    main_node.SetAttribute(RECORD, json.dumps(record))
    add_nodes(nodes_by_name, name)
    for node in filter(lambda node: node.IsA("vtkMRMLSegmentationNode"), nodes_by_name.values()):
        node.GetDisplayNode().SetOpacity2DFill(0.25)  # The scan must be visible through the fill.
    for node in extras.values():
        node.SetDisplayVisibility(False)  # It is on another scan's grid.
        node.SetNodeReferenceID(edits.MAIN_NODE, main_node.GetID())
    for kind, nodes in references.items():
        for key, node in nodes.items():
            main_node.SetNodeReferenceID(
                f"OncoSlice.{kind}.{key}", node.GetID() if is_in_scene(node) else None
            )
    return SceneResult(main_node, result)


def _summarize(result: Result) -> dict[str, Any]:
    return {
        "finding": result.finding,
        "warnings": list(result.warnings),
        "warning_codes": [[warning.code, warning.severity] for warning in map(to_warning, result.warnings)],
        "measurements": result.measurements,
        "tables": {key: asdict(table) for key, table in result.tables.items()},
    }


def _restore_warnings(summary: dict[str, Any]) -> dict[str, Any]:
    """Scenes of the first release have no `warning_codes`."""
    pairs = zip(summary["warnings"], summary.get("warning_codes", ()), strict=False)
    warnings = [TaskWarning(code, message, severity) for message, (code, severity) in pairs]
    return summary | {"warnings": warnings or list(map(to_warning, summary["warnings"]))}


def _compute_fingerprint(segmentation: Segmentation) -> list[float]:
    """A checksum of segment names, roles and voxels, and their affine. Ignores colors and label values."""
    labels = sitk.GetArrayViewFromImage(segmentation.labels)
    box = get_bounding_box(labels)
    cropped_labels = labels[box or np.s_[:0, :0, :0]]
    checksum = zlib.crc32(repr(cropped_labels.shape).encode())
    for segment in sorted(segmentation.segments, key=lambda segment: segment.name):
        is_inside = cropped_labels == segment.value
        if box and (mask := segmentation.overlapping.get(segment.value)) is not None:
            grid = Grid.from_image(segmentation.labels).crop(box)
            is_inside = sitk.GetArrayFromImage(resample(mask, grid, labels=True)) > 0
        checksum = zlib.crc32((segment.name + segment.role).encode(), checksum)
        checksum = zlib.crc32(np.ascontiguousarray(is_inside).ravel().data, checksum)
    affine = Grid.from_image(segmentation.labels).crop(box).affine if box else np.eye(4)
    return [checksum, *affine[:3].ravel().tolist()]
