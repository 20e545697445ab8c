"""The one rule for pandas objects: rows that are indexed by names are matched by them, and never by position."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np


def names_of(values: Any) -> Any:
    """The names that index a Series or a DataFrame, or None for anything whose rows go by position."""
    pd = sys.modules.get("pandas")
    if pd is None or not isinstance(values, pd.Series | pd.DataFrame):
        return None
    # `groupby().apply()` puts the groups before the rows' own index.
    index = pd.Index(np.asarray(values.index.get_level_values(-1)))
    if index.inferred_type == "string":
        return index
    if index.is_monotonic_increasing:
        return None
    raise ValueError(
        "its index is neither names nor in order, so it is not clear which row is which:"
        " index it by ids, or pass its .to_numpy() to go by position"
    )


def aligned(values: Any, ids: Callable[[], Any], noun: str, *, partial: bool = False) -> Any:
    """`values` in the order of `ids()`, if they are indexed by names. With `partial`, they may lack some."""
    if (names := names_of(values)) is None:
        return values
    import pandas as pd

    if (own := ids()) is None:
        raise ValueError(f"the {noun}s' ids are not loaded: give a column of obs, or .to_numpy() to go by position")
    if names.equals(own := pd.Index(own)):
        return values
    for name in names[names.duplicated()][:1]:
        raise ValueError(f"the {noun} '{name}' comes twice: give each once, or .to_numpy() to go by position")
    for name in own[own.duplicated() & own.isin(names)][:1]:
        raise ValueError(f"several {noun}s are called '{name}': pass .to_numpy() to go by position")
    if not own.isin(names).any() or not partial and not own.isin(names).all():
        lacking = own[~own.isin(names)][0]
        raise KeyError(
            f"its index lacks the {noun} '{lacking}': index it by ids, or pass .to_numpy() to go by position"
        )
    return values.set_axis(names).reindex(own)


def flags_aligned(chosen: Any, ids: Callable[[], Any], noun: str) -> Any:
    """A boolean Series as a plain mask, in which a missing value or id is false. Anything else stays as it is."""
    if getattr(getattr(chosen, "dtype", None), "kind", "") != "b" or not hasattr(chosen, "to_numpy"):
        return chosen
    return aligned(chosen.astype("boolean"), ids, noun, partial=True).to_numpy(bool, na_value=False)
