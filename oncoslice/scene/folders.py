"""Folders of the subject hierarchy, which the Data module shows."""

from collections.abc import Mapping
from typing import Any

import slicer
import vtk

from oncoslice.scene.application import Node, get_scene, is_in_scene, observe_nodes
from oncoslice.scene.display import create_display_nodes


def get_hierarchy() -> Any:
    """Return the scene's `vtkMRMLSubjectHierarchyNode`."""
    return slicer.vtkMRMLSubjectHierarchyNode.GetSubjectHierarchyNode(get_scene())


def add_nodes(nodes: Mapping[str, Node], folder_name: str) -> None:
    """Add nodes with display nodes to the scene, in a new folder. On an error, none is added.

    Args:
        nodes: The nodes by name. Names are made unique.
        folder_name: The name of the folder.
    """
    added_nodes: list[Node] = []
    stop_observing = observe_nodes(get_scene().NodeAddedEvent, added_nodes.append)
    try:
        for name, node in nodes.items():
            node.SetName(get_scene().GenerateUniqueName(name))
            get_scene().AddNode(node)
            if node.IsA("vtkMRMLDisplayableNode"):
                create_display_nodes(node)
    except BaseException:
        for node in added_nodes:  # A segmentation must not outlive its display node.
            if is_in_scene(node) and not node.IsA("vtkMRMLSubjectHierarchyNode"):
                get_scene().RemoveNode(node)
        raise
    finally:
        stop_observing()
    hierarchy = get_hierarchy()
    parent = hierarchy.CreateFolderItem(
        hierarchy.GetSceneItemID(), get_scene().GenerateUniqueName(folder_name)
    )
    for node in nodes.values():
        hierarchy.CreateItem(parent, node)  # Moves the item that the application has made already.


def get_parent_folder(node: Node) -> int:
    """Return the subject hierarchy folder or DICOM study that contains a node.

    Args:
        node: A data node.

    Returns:
        The parent's item ID, or the scene's if `node` has no item.
    """
    hierarchy = get_hierarchy()
    item = hierarchy.GetItemByDataNode(node)
    return int(hierarchy.GetItemParent(item) if item else hierarchy.GetSceneItemID())


def move_to_folder(node: Node, folder_id: int) -> None:
    """Move a node to a folder, if both are still in the scene.

    Args:
        node: A data node.
        folder_id: The folder's item ID. The scene's own ID has no effect.
    """
    hierarchy = get_hierarchy()
    item_ids = vtk.vtkIdList()
    hierarchy.GetItemChildren(hierarchy.GetSceneItemID(), item_ids, True)
    if is_in_scene(node) and item_ids.IsId(folder_id) >= 0:
        hierarchy.SetItemParent(hierarchy.GetItemByDataNode(node), folder_id)
