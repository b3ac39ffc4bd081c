"""Mutated copies of a JSON document."""

import copy

from hypothesis import strategies as st

DELETE = object()
EDGE_VALUES = (
    DELETE,
    None,
    True,
    0,
    -1,
    0.5,
    1e-9,
    7,
    10**9,
    10**400,
    float("nan"),
    "",
    "\ud800../x",
    [],
    [[]],
    {},
)


def list_paths(value, path=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    return [
        child_path
        for key, child in children
        for child_path in ((*path, key), *list_paths(child, (*path, key)))
    ]


def replace_value(document, path, value):
    parent = document = copy.deepcopy(document)
    for key in path[:-1]:
        parent = parent[key]
    if value is DELETE:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return document


def list_single_mutations(document):
    """Return a copy of `document` for each combination of a field and an edge-case value."""
    return [replace_value(document, path, value) for path in list_paths(document) for value in EDGE_VALUES]


ANY_JSON = st.recursive(
    st.sampled_from(EDGE_VALUES[1:]) | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)


@st.composite
def draw_mutations(draw, document):
    for _ in range(draw(st.integers(1, 3))):
        document = replace_value(
            document, draw(st.sampled_from(list_paths(document))), draw(ANY_JSON | st.just(DELETE))
        )
    return document
