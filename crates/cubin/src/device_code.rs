//! The cubins of a file that a command is to work on.

use std::collections::BTreeSet;

use warpsmith_isa::{Architecture, Target};

use crate::{
    Cubin, Kernel, ReadError,
    fatbin::{self, FatbinError, Image, Kind},
};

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

/// What a command can work on in a cubin, a fatbin, a program or a library, and what it cannot.
pub struct DeviceCode {
    /// There is at least one.
    pub cubins: Vec<FoundCubin>,
    /// A phrase for each kind of code that none of those cubins has.
    pub passed_over: Vec<String>,
}

impl DeviceCode {
    /// Looks at the images for `architecture`, or else at all.
    pub fn read(bytes: &[u8], architecture: Option<Architecture>) -> Result<Self, FindError> {
        let images = fatbin::images(bytes)?;
        let wanted = (1..).zip(&images);
        let wanted = wanted.filter(|(_, it)| architecture.is_none_or(|one| one == it.architecture));
        let (readable, others): (Vec<_>, Vec<_>) = wanted
            .partition(|(_, it)| it.kind == Kind::Cubin && Target::of(it.architecture).is_some());
        if readable.is_empty() {
            return Err(absent(architecture, &images));
        }
        let mut cubins = Vec::new();
        for (number, image) in readable {
            let bytes = image.contents()?;
            cubins.push(FoundCubin { number, cubin: Cubin::read(&bytes)?, bytes });
        }
        // PTX usually lies beside the cubin that was made of it.
        let has_cubin = |image: &Image| {
            let mut built = images.iter().filter(|it| it.kind == Kind::Cubin);
            image.kind != Kind::Cubin
                && built.any(|it| it.architecture.number == image.architecture.number)
        };
        let unread = others.into_iter().map(|(_, image)| image).filter(|image| !has_cubin(image));
        let unread = unread.map(|it| format!("every {} image for {}", it.kind, it.architecture));
        let mut passed_over = Vec::from_iter(BTreeSet::from_iter(unread));
        passed_over.extend(drop_linked_objects(&mut cubins));
        Ok(Self { cubins, passed_over })
    }
}

/// The cubins of [`DeviceCode::read`] alone.
pub fn find_cubins(
    bytes: &[u8],
    architecture: Option<Architecture>,
) -> Result<Vec<FoundCubin>, FindError> {
    DeviceCode::read(bytes, architecture).map(|code| code.cubins)
}

/// A linked program still holds the objects that it was linked from. Gives a phrase for each of
/// them with a kernel that did not end up in it.
fn drop_linked_objects(cubins: &mut Vec<FoundCubin>) -> Vec<String> {
    if cubins.iter().all(|it| it.cubin.is_relocatable) {
        return Vec::new();
    }
    let objects = Vec::from_iter(cubins.extract_if(.., |it| it.cubin.is_relocatable));
    let linked = cubins.iter().flat_map(|it| &it.cubin.kernels).map(|kernel| &kernel.name);
    let linked = BTreeSet::from_iter(linked);
    let is_lost = |kernel: &Kernel| !kernel.is_function && !linked.contains(&kernel.name);
    let unlinked = objects.iter().filter(|it| it.cubin.kernels.iter().any(is_lost));
    unlinked
        .map(|it| format!("image {}, an object with a kernel that is not linked", it.number))
        .collect()
}

fn absent(architecture: Option<Architecture>, images: &[Image]) -> FindError {
    let held = images.iter().map(|it| format!("{} {}", it.architecture, it.kind));
    let held = Vec::from_iter(BTreeSet::from_iter(held)).join(", ");
    let wanted = architecture.map_or("a supported architecture".into(), |it| it.to_string());
    FindError::Absent { wanted, held }
}
