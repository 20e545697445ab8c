use std::fmt;
use std::str::FromStr;

use cytearc_storage::layout::SettingError;
use serde::{Deserialize, Serialize};

/// A statistic of a window.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Statistic {
    /// Nucleotide diversity, per base.
    Pi,
    /// Watterson's estimator, per base.
    ThetaW,
    /// Tajima's D.
    TajimasD,
    /// Hudson's Fst, as a ratio of sums.
    Fst,
    /// Divergence between two populations, per base.
    Dxy,
    /// The sites with two alleles or more.
    SegregatingSites,
    /// Fay and Wu's estimator, per base.
    ThetaH,
    /// Fay and Wu's H, per base.
    FayWuH,
    /// Fay and Wu's H over its standard deviation.
    NormalizedFayWuH,
    /// Net divergence, per base.
    Da,
    /// Weir and Cockerham's Fst for diploids, as a ratio of sums.
    FstWc,
    /// The population branch statistic.
    Pbs,
    /// The population branch statistic, normalised by the whole tree.
    PbsN1,
    /// Garud's H1: haplotype homozygosity.
    GarudH1,
    /// Garud's H12.
    GarudH12,
    /// Garud's H123.
    GarudH123,
    /// Garud's H2/H1.
    GarudH2H1,
    /// The distinct haplotypes.
    HaplotypeCount,
}

/// Each statistic with its name and the populations that it takes, in the order of the enum.
const TABLE: [(Statistic, &str, usize); 18] = [
    (Statistic::Pi, "pi", 1),
    (Statistic::ThetaW, "theta_w", 1),
    (Statistic::TajimasD, "tajimas_d", 1),
    (Statistic::Fst, "fst", 2),
    (Statistic::Dxy, "dxy", 2),
    (Statistic::SegregatingSites, "segregating_sites", 1),
    (Statistic::ThetaH, "theta_h", 1),
    (Statistic::FayWuH, "fay_wu_h", 1),
    (Statistic::NormalizedFayWuH, "normalized_fay_wu_h", 1),
    (Statistic::Da, "da", 2),
    (Statistic::FstWc, "fst_wc", 2),
    (Statistic::Pbs, "pbs", 3),
    (Statistic::PbsN1, "pbs_n1", 3),
    (Statistic::GarudH1, "garud_h1", 1),
    (Statistic::GarudH12, "garud_h12", 1),
    (Statistic::GarudH123, "garud_h123", 1),
    (Statistic::GarudH2H1, "garud_h2h1", 1),
    (Statistic::HaplotypeCount, "haplotype_count", 1),
];

impl Statistic {
    /// Those that are computed unless others are asked for.
    pub const USUAL: [Self; 5] = [Self::Pi, Self::ThetaW, Self::TajimasD, Self::Fst, Self::Dxy];
    /// Those of whole haplotypes.
    pub const GARUD: [Self; 5] =
        [Self::GarudH1, Self::GarudH12, Self::GarudH123, Self::GarudH2H1, Self::HaplotypeCount];

    /// Its name in options and columns.
    pub fn name(self) -> &'static str {
        TABLE[self as usize].1
    }

    /// The populations that one value is of.
    pub fn populations(self) -> usize {
        TABLE[self as usize].2
    }

    /// Whether it is a whole number.
    pub fn is_count(self) -> bool {
        matches!(self, Self::SegregatingSites | Self::HaplotypeCount)
    }
}

impl fmt::Display for Statistic {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl FromStr for Statistic {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        let name = match text.trim().to_ascii_lowercase().replace('-', "_").replace("normalised", "normalized") {
            name if name == "fst_hudson" => "fst".into(),
            name => name.replace("fay_wus", "fay_wu"),
        };
        let known = || TABLE.map(|(_, name, _)| name).join(", ");
        let found = TABLE.into_iter().find(|&(_, own, _)| own == name).map(|(statistic, ..)| statistic);
        found.ok_or_else(|| SettingError(format!("'{text}' is not a statistic: choose from {}", known())))
    }
}
