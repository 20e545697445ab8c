"""What a count store holds, read with zarr-python."""

import numpy as np
import pandas as pd
import zarr


def plain(values):
    return [None if pd.isna(value) else value for value in values]


def stored(store, name):
    """A column as Python's values, with None where it is missing."""
    column = zarr.open_array(store / name, mode="r")
    mask = column.attrs.get("missing_mask")
    missing = zarr.open_array((store / name).parent / mask)[:] if mask else np.zeros(column.shape, bool)
    return plain(np.where(missing, None, column[:].astype(object)))


def fingerprint(store):
    return zarr.open_group(store / "RNA", mode="r").attrs["dataset_fingerprint"]
