"""Storage of a panel's settings in its module's parameter node, which is saved with the scene."""

import json
from typing import Any

from oncoslice.core.versioned_json import check_version
from oncoslice.scene.application import Node, is_in_scene, is_node

FORMAT = 1


def read_settings(parameters: Node) -> dict[str, Any]:
    """Read a panel's settings.

    Args:
        parameters: The parameter node.

    Returns:
        JSON values and nodes by form key. Nodes that were removed from the scene are omitted.

    Raises:
        InputError: A later release wrote the settings.
    """
    check_version(int(parameters.GetParameter("Format") or FORMAT), FORMAT, "This scene's parameter node")
    values: dict[str, Any] = json.loads(parameters.GetParameter("Values") or "{}")
    roles = map(parameters.GetNthNodeReferenceRole, range(parameters.GetNumberOfNodeReferenceRoles()))
    return values | {role: node for role in roles if (node := parameters.GetNodeReference(role)) is not None}


def write_settings(parameters: Node, settings: dict[str, Any]) -> None:
    """Store settings in a parameter node, unless they are unchanged.

    Args:
        parameters: The parameter node.
        settings: JSON values and nodes, by form key.
    """
    if settings == read_settings(parameters):
        return  # Otherwise a scene would count as modified as soon as it is opened.
    nodes = {key: value for key, value in settings.items() if is_node(value)}
    was_modifying = parameters.StartModify()
    parameters.RemoveNodeReferenceIDs(None)
    for key, node in nodes.items():
        parameters.SetNodeReferenceID(key, node.GetID() if is_in_scene(node) else None)
    parameters.SetParameter("Format", str(FORMAT))
    parameters.SetParameter("Values", json.dumps({k: v for k, v in settings.items() if k not in nodes}))
    parameters.EndModify(was_modifying)
