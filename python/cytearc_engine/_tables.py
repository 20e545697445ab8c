"""The engine's arrays and columns as those of SciPy and pandas, and back."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas as pd
    from scipy import sparse


def flat(array: Any) -> NDArray[Any]:
    """The array in C order and native byte order, which is itself if it already is."""
    array = np.asarray(array)
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A"]).reshape(-1)


def csr_matrix(data: NDArray[Any], indices: NDArray[Any], indptr: NDArray[Any], width: int) -> "sparse.csr_matrix":
    """A matrix over these arrays. They are set directly, as the constructor would check and copy them."""
    from scipy import sparse

    matrix = sparse.csr_matrix((len(indptr) - 1, width), dtype=data.dtype)
    narrow = max(len(data), width) <= np.iinfo(np.int32).max
    matrix.data = data
    matrix.indices = indices.view(np.int32) if narrow else indices.astype(np.int64)
    matrix.indptr = indptr.astype(matrix.indices.dtype, copy=False)
    return matrix


def column(
    values: NDArray[Any] | list[str], missing: NDArray[np.bool_] | None, levels: str | None, ordered: bool
) -> Any:
    """What a data frame holds for a stored column. `levels` is JSON."""
    import pandas as pd

    result: Any = pd.array(values, dtype="str") if isinstance(values, list) else values
    if missing is not None and missing.any():
        result = pd.array(result) if result.dtype.kind in "biu" else result
        result[missing] = None
    if levels is None:
        return result
    categories = pd.Index(json.loads(levels)).append(pd.Index(pd.unique(result)).dropna()).unique()
    return pd.Categorical(result, categories, ordered)


@dataclass(frozen=True)
class Column:
    """A column as the native module takes it: numbers or text. `attributes` is JSON."""

    name: str
    numbers: NDArray[Any] | None
    text: list[str] | None
    missing: NDArray[np.bool_] | None
    attributes: str

    @classmethod
    def of(cls, name: str, values: Any) -> "Column":
        import pandas as pd

        series, attributes = pd.Series(values), {}
        dtype = series.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            attributes = {"levels": dtype.categories.tolist(), "ordered": dtype.ordered}
            dtype = dtype.categories.dtype
        elif dtype.kind == "O":
            series = series.convert_dtypes()
            dtype = series.dtype
        missing = series.isna().to_numpy()
        mask = missing if missing.any() else None
        described = json.dumps(attributes, default=str)
        if dtype.kind not in "biuf":
            return cls(name, None, series.astype(str).where(~missing, "").tolist(), mask, described)
        plain = np.dtype(getattr(dtype, "numpy_dtype", dtype))
        if plain.kind == "f":
            return cls(name, series.to_numpy(plain, na_value=np.nan), None, None, described)
        numbers = series.to_numpy(plain) if mask is None else series.astype(object).where(~missing, 0).to_numpy(plain)
        return cls(name, numbers, None, mask, described)


def columns(frame: "pd.DataFrame") -> list[Column]:
    return [Column.of(str(name), values) for name, values in frame.items()]


def frame(columns: dict[str, Any]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(columns, copy=False)


def nullable(frame: "pd.DataFrame") -> "pd.DataFrame":
    """The same columns, with whole numbers and booleans in types that stay so when rows go missing."""
    import pandas as pd

    is_plain = {name: isinstance(dtype, np.dtype) and dtype.kind in "biu" for name, dtype in frame.dtypes.items()}
    return frame.astype({name: pd.array(frame[name].to_numpy()[:0]).dtype for name in frame if is_plain[name]})
