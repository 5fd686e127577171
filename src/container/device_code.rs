//! The cubins of a file that a command is to work on.

use super::fatbin::{self, FatbinError, Kind};
use super::{Cubin, ReadError};
use crate::target::{Architecture, Target};

/// A cubin, with the bytes that it was read from.
pub struct FoundCubin {
    /// Its place among the file's images, counted from 1.
    pub number: usize,
    pub bytes: Vec<u8>,
    pub cubin: Cubin,
}

/// Why a file has no cubin to work on.
#[derive(Debug, thiserror::Error)]
pub enum FindError {
    #[error(transparent)]
    Fatbin(#[from] FatbinError),
    #[error(transparent)]
    Cubin(#[from] ReadError),
    #[error("it holds no cubin for {wanted}, only {held}")]
    Absent { wanted: String, held: String },
}

/// The cubins in a cubin, a fatbin, a program or a library that are for `architecture`, or else
/// for any that is supported. There is at least one.
pub fn find_cubins(
    bytes: &[u8],
    architecture: Option<Architecture>,
) -> Result<Vec<FoundCubin>, FindError> {
    let images = fatbin::images(bytes)?;
    let is_wanted =
        |held| Target::of(held).is_some() && architecture.is_none_or(|wanted| wanted == held);
    let mut found = Vec::new();
    for (number, image) in (1..).zip(&images) {
        if image.kind == Kind::Cubin && is_wanted(image.architecture) {
            let bytes = image.contents()?;
            found.push(FoundCubin { number, cubin: Cubin::read(&bytes)?, bytes });
        }
    }
    // A linked program still holds the objects that it was linked from.
    if found.iter().any(|it| !it.cubin.is_relocatable) {
        found.retain(|it| !it.cubin.is_relocatable);
    }
    if !found.is_empty() {
        return Ok(found);
    }
    let mut held =
        Vec::from_iter(images.iter().map(|it| format!("{} {}", it.architecture, it.kind)));
    held.sort();
    held.dedup();
    let wanted = architecture.map_or("a supported architecture".into(), |it| it.to_string());
    Err(FindError::Absent { wanted, held: held.join(", ") })
}
