"""A small model, and one rank of a distributed run: `python training.py COLLECTION FOLDER RANK`."""

import json
import sys
from pathlib import Path

import torch
from cytearc_engine.batch import Loader
from torch import distributed
from torch.utils.data import DataLoader

LABEL = "bulk_labels"


def split_loaders(collection, **options):
    options |= {"chunk_size": 8, "preload_nchunks": 8, "shuffle": True, "return_index": True, "to_torch": True}
    loader = Loader(batch_size=32, **options).use_collection(collection, obs_columns=[LABEL])
    return loader.split(0.2, stratify=LABEL)


def new_model(loader):
    torch.manual_seed(0)
    return torch.nn.Linear(loader.n_var, len(loader.obs[LABEL].cat.categories))


def inputs_and_targets(batch):
    logs = batch["X"].to_dense().log1p()
    return torch.nn.functional.layer_norm(logs, logs.shape[1:]), torch.tensor(batch["obs"][LABEL].cat.codes.tolist())


def train(model, batches, epochs=8):
    """Returns the cells of each batch of each epoch."""
    optimiser, seen = torch.optim.Adam(model.parameters(), 0.002), []
    for _ in range(epochs):
        seen.append([])
        for batch in batches:
            inputs, targets = inputs_and_targets(batch)
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), targets).backward()
            optimiser.step()
            seen[-1].append(batch["index"].tolist())
    return seen


def hits(model, loader):
    pairs = map(inputs_and_targets, loader)
    return torch.cat([model(inputs).argmax(1) == targets for inputs, targets in pairs]).tolist()


if __name__ == "__main__":
    collection, folder, rank = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", init_method=(folder / "meeting").as_uri(), rank=rank, world_size=2)
    training, held_out = split_loaders(collection, dist_info="torch")
    model = torch.nn.parallel.DistributedDataParallel(new_model(training))
    seen = train(model, DataLoader(training, batch_size=None, num_workers=2, multiprocessing_context="fork"))
    (folder / f"{rank}.json").write_text(json.dumps({"seen": seen, "hits": hits(model.module, held_out)}))
    distributed.destroy_process_group()
