"""Call sets for the tests of population genetics, each as a dense array beside its store."""

from dataclasses import dataclass
from pathlib import Path

import allel
import msprime
import numpy as np
import pytest
import zarr
from support import convert, write_populations, write_vcz


@dataclass
class Cohort:
    vcz: Path
    pops: Path
    calls: np.ndarray
    positions: np.ndarray
    labels: np.ndarray
    trees: object = None

    @property
    def options(self):
        return [self.vcz, "--pops", self.pops]

    def members(self, name):
        return np.flatnonzero(self.labels == name)

    def haplotypes(self, name=None, most=None):
        """Variants by haplotypes: all first alleles, then all second ones."""
        own = self.calls if name is None else self.calls[:, self.members(name)]
        return np.concatenate([own[:, :, 0], own[:, :, 1]], axis=1)[:, :most]

    def counts(self, name):
        return allel.GenotypeArray(self.calls).count_alleles(subpop=self.members(name), max_allele=self.calls.max())

    def write_vcf(self, path):
        text = np.where(self.calls < 0, ".", self.calls.astype(str))
        lines = ["##fileformat=VCFv4.2", "##contig=<ID=1>", '##FORMAT=<ID=GT,Number=1,Type=String,Description="GT">']
        samples = [f"s{at}" for at in range(len(self.labels))]
        lines.append("\t".join([*["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT"], *samples]))
        for position, row in zip(
            self.positions, np.char.add(np.char.add(text[..., 0], "|"), text[..., 1]), strict=True
        ):
            lines.append(f"1\t{position}\t.\tA\tC\t.\t.\t.\tGT\t" + "\t".join(row))
        path.write_text("\n".join(lines) + "\n")
        return path


def made(folder, calls, positions, labels, trees=None, **layout):
    folder.mkdir(exist_ok=True)
    labels = np.resize(list(labels), calls.shape[1])
    vcz = write_vcz(folder / "calls.vcz", calls, positions, **{"chunks": (200, 16)} | layout)
    return Cohort(vcz, write_populations(folder / "pops.tsv", labels), calls, np.asarray(positions), labels, trees)


def simulation(diploids=14, bases=60_000):
    """Three populations, whose samples take turns."""
    islands = msprime.Demography.island_model([5000] * 3, 5e-5)
    samples = [msprime.SampleSet(1, at % 3) for at in range(3 * diploids)]
    trees = msprime.sim_ancestry(
        samples, demography=islands, sequence_length=bases, recombination_rate=1e-8, random_seed=1
    )
    trees = msprime.sim_mutations(trees, 2e-8, model="binary", random_seed=2)
    trees = trees.delete_sites([site.id for site in trees.sites() if len(site.mutations) > 1 or site.position == 0])
    return trees.genotype_matrix().astype("i1").reshape(trees.num_sites, -1, 2), trees.sites_position.astype(int), trees


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    calls, positions, trees = simulation()
    return made(tmp_path_factory.mktemp("simulated"), calls, positions, "ABC", trees)


@pytest.fixture(scope="session")
def gappy(tmp_path_factory):
    """The simulation with missing, haploid and multiallelic calls, and with repeated positions."""
    (calls, positions, _), random = simulation(), np.random.default_rng(3)
    per_site = lambda shares: random.choice(shares, (len(calls), 1, 1))  # noqa: E731
    calls[random.random(calls.shape) < per_site([0] * 12 + [0.03, 0.3])] = 2
    calls[random.random(calls.shape) < per_site([0] * 20 + [0.05])] = 3
    calls[random.random(calls.shape) < per_site([0] * 8 + [0.1] * 6 + [0.5, 0.9, 1])] = -1
    calls[100:140, ::4, 1] = -2
    return made(tmp_path_factory.mktemp("gappy"), calls, positions // 40 * 40 + 1, "ABC", chunks=(37, 11))


@pytest.fixture(scope="session")
def mosquitoes(unpack, tmp_path_factory):
    """The start of the Ag1000G store, which is read in place by its `region`."""
    vcz, labels = unpack("variants/anopheles_x.vcz.tar.gz"), np.resize(list("ABC"), 100)
    store = zarr.open_group(vcz, mode="r")
    pops = write_populations(tmp_path_factory.mktemp("mosquitoes") / "pops.tsv", labels, store["sample_id"][:])
    positions = store["variant_position"][:12_000]

    class Region(Cohort):
        options = (vcz, "--pops", pops, "--region", f"X:1-{positions[-1]}")

    return Region(vcz, pops, store["call_genotype"][:12_000], positions, labels)


@pytest.fixture(scope="session")
def humans(data, tmp_path_factory):
    """1000 Genomes calls, with missing and multiallelic ones."""
    source, folder = data / "variants/1kg_multiallelic.vcf", tmp_path_factory.mktemp("humans")
    fields, labels = allel.read_vcf(str(source)), np.resize(list("ABC"), 100)
    convert("vcf", source, folder / "calls.vcz", "--variant-chunk", 100, "--sample-chunk", 33)
    pops = write_populations(folder / "pops.tsv", labels, fields["samples"])
    return Cohort(folder / "calls.vcz", pops, fields["calldata/GT"], fields["variants/POS"], labels)


@pytest.fixture
def cohort(request):
    return request.getfixturevalue(request.param)


def each(*names):
    return pytest.mark.parametrize("cohort", names, indirect=True)
