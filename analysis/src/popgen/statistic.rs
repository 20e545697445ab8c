use std::fmt;
use std::str::FromStr;

use cytearc_storage::choices;
use cytearc_storage::layout::SettingError;

/// A statistic of a window.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
}

impl Statistic {
    /// Every statistic.
    pub const ALL: [Self; 5] = [Self::Pi, Self::ThetaW, Self::TajimasD, Self::Fst, Self::Dxy];

    /// Its name in options and columns.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pi => "pi",
            Self::ThetaW => "theta_w",
            Self::TajimasD => "tajimas_d",
            Self::Fst => "fst",
            Self::Dxy => "dxy",
        }
    }

    /// Whether it compares two populations.
    pub fn is_pairwise(self) -> bool {
        matches!(self, Self::Fst | Self::Dxy)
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
        let name = text.trim().to_ascii_lowercase().replace('-', "_");
        let found = Self::ALL.into_iter().find(|statistic| statistic.name() == name);
        found.ok_or_else(|| SettingError(format!("'{text}' is not a statistic: choose from {}", choices(Self::ALL))))
    }
}
