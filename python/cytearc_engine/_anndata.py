"""An AnnData object from the elements that an export would write."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from . import _tables


def assemble(elements: Iterable[tuple[str, str, Any, list[int], list[str]]]) -> dict[str, Any]:
    """The members of the root, such as `obs` and `uns`, as anndata holds them. Each group comes before its members."""
    members: dict[str, dict[str, Any]] = {}
    for path, attributes, values, shape, fields in reversed(list(elements)):
        own = dict(reversed(members.pop(path, {}).items()))
        if not path:
            return own
        parent, _, name = path.rpartition("/")
        decoded = _group(own, json.loads(attributes)) if values is None else _array(values, shape, fields)
        members.setdefault(parent, {})[name] = decoded
    return {}


def _array(values: Any, shape: list[int], fields: list[str]) -> Any:
    array = (np.array(values, object) if isinstance(values, list) else values).reshape(shape)
    return np.rec.fromarrays(array.T, names=fields) if fields else array if shape else array.item()


def _group(members: dict[str, Any], attributes: dict[str, Any]) -> Any:
    import pandas as pd

    match attributes["encoding-type"]:
        case "dataframe":
            index = pd.Index(members.pop(attributes["_index"]), dtype="str")
            return pd.DataFrame(members, index, copy=False)
        case "categorical":
            return pd.Categorical.from_codes(members["codes"], members["categories"], attributes["ordered"])
        case "csr_matrix":
            return _tables.csr_matrix(members["data"], members["indices"], members["indptr"], attributes["shape"][1])
        case kind if kind.startswith("nullable"):
            values = members["values"]
            return _tables.column(values.tolist() if values.dtype == object else values, members["mask"], None, False)
    return members
