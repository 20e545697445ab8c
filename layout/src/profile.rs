use std::fmt;
use std::str::FromStr;

use cytearc_codecs::Compressor;
use serde::{Deserialize, Serialize};

use crate::{SettingError, from_environment};

/// The trade between speed and size with which a store is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub enum Profile {
    /// LZ4: the fastest to read and write.
    #[default]
    FastLocal,
    /// Zstandard: smaller.
    Cloud,
}

impl Profile {
    /// The profile asked for, else the one in `CYTEARC_ZARR_PROFILE`, else `cloud` for a remote URI
    /// and `fast_local` for anything else.
    pub fn resolve(asked: Option<Self>, location: &str) -> Result<Self, SettingError> {
        if let Some(profile) = asked {
            return Ok(profile);
        }
        let remote = location.split_once("://").is_some_and(|(scheme, _)| !matches!(scheme, "file" | "memory"));
        let automatic = if remote { Self::Cloud } else { Self::FastLocal };
        Ok(from_environment("CYTEARC_ZARR_PROFILE", str::parse)?.unwrap_or(automatic))
    }

    /// The compressor of a count store's matrices and tables.
    pub fn for_counts(self) -> Compressor {
        match self {
            Self::FastLocal => Compressor::BLOSC_LZ4,
            Self::Cloud => Compressor::Zstd,
        }
    }

    /// The compressor of a VCZ's numbers, which are bit planes in both profiles.
    pub fn for_genotypes(self) -> Compressor {
        match self {
            Self::FastLocal => Compressor::BLOSC_LZ4,
            Self::Cloud => Compressor::BLOSC_ZSTD,
        }
    }
}

impl FromStr for Profile {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        match text.trim().to_ascii_lowercase().replace('-', "_").as_str() {
            "fast_local" => Ok(Self::FastLocal),
            "cloud" => Ok(Self::Cloud),
            _ => Err(SettingError(format!("'{text}' is not a profile: choose fast_local or cloud"))),
        }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if *self == Self::Cloud { "cloud" } else { "fast_local" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_location_decides_unless_a_profile_is_asked_for() {
        for (location, profile) in
            [("a.zarr", Profile::FastLocal), ("file:///a", Profile::FastLocal), ("s3://bucket/a", Profile::Cloud)]
        {
            assert_eq!(Profile::resolve(None, location), Ok(profile));
            assert_eq!(Profile::resolve(Some(Profile::Cloud), location), Ok(Profile::Cloud));
        }
    }
}
