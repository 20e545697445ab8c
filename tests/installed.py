"""What tests/install runs with an installed package and its required dependencies alone, on the demo's stores."""

import importlib.util
import sys
from pathlib import Path

import cytearc_engine as engine
from cytearc_engine import batch, popgen

package = Path(engine.__file__).parent
assert package.is_relative_to(sys.prefix) and (package / "py.typed").exists() and (package / "_native.pyi").exists()
assert not any(importlib.util.find_spec(name) for name in ["anndata", "torch", "zarr"])

engine.set_verbosity("WARNING")
store = engine.DataStore("cells.zarr", mem_budget="1G")
run = store.pipeline.run(label="installed", neighbors_k=15)
assert run.cells["clusters"].nunique() > 1 and len(store.markers.load(run["markers"])) > 0

windows = popgen.windowed_analysis(popgen.HaplotypeMatrix.from_zarr("cohort.vcz"), 100_000, statistics=["pi"])
assert (windows["pi"] > 0).any()

cells = batch.DatasetCollection("shuffled.zarr").add_adatas(["cells.zarr"])
loader = batch.Loader(batch_size=256, chunk_size=16, preload_nchunks=32, shuffle=True).use_collection(cells)
assert sum(own["X"].sum(dtype="f8") for own in loader) == store.RNA.counts[:].sum()
