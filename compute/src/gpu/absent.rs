//! What stands in for CUDA on the systems that have none. No value of these types can exist.

use std::ops::Range;

use cytearc_storage::Result;

use super::{Codec, Decode, Program, failure};

/// A graphics card.
#[derive(Debug, Clone)]
pub enum Card {}

impl std::fmt::Display for Card {
    fn fmt(&self, _: &mut std::fmt::Formatter) -> std::fmt::Result {
        match *self {}
    }
}

/// A card with the libraries to use it.
pub enum Gpu {}

pub(super) enum Lane {}

fn absent<T>() -> Result<T> {
    Err(failure("this build has no GPU support, which needs Linux"))
}

/// The CUDA version of the driver.
pub fn driver_version() -> Result<String> {
    absent()
}

/// The first card.
pub fn card() -> Result<Card> {
    absent()
}

/// The version of nvCOMP, and where it is.
pub fn nvcomp_version() -> Result<String> {
    absent()
}

impl Gpu {
    /// The process's GPU.
    pub fn get() -> Result<&'static Self> {
        absent()
    }

    pub(super) fn free_memory(&self) -> Result<usize> {
        match *self {}
    }

    pub(super) fn lane(&self, _: usize, _: usize) -> Result<Lane> {
        match *self {}
    }
}

#[rustfmt::skip]
impl Lane {
    pub fn adopt(&self) -> Result<()> { match *self {} }
    pub fn host(&mut self) -> Result<&mut [u8]> { match *self {} }
    pub fn address(&self, _: usize) -> u64 { match *self {} }
    pub fn upload(&mut self, _: Range<usize>) -> Result<()> { match *self {} }
    pub fn upload_to(&mut self, _: Range<usize>, _: usize) -> Result<()> { match *self {} }
    pub fn download_from(&mut self, _: Range<usize>, _: usize) -> Result<()> { match *self {} }
    pub fn download(&mut self, _: Range<usize>) -> Result<()> { match *self {} }
    pub fn zero(&mut self, _: Range<usize>) -> Result<()> { match *self {} }
    pub fn temp_bytes(&self, _: Codec, _: &[u64]) -> Result<usize> { match *self {} }
    pub fn decode(&mut self, _: &Decode) -> Result<()> { match *self {} }
    pub fn launch(&mut self, _: Program, _: usize, _: [u64; 4]) -> Result<()> { match *self {} }
}
