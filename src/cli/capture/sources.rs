//! Finds the PTX behind an image that a program has loaded, and the options that it was meant for.

use std::{
    ffi::{OsStr, OsString},
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustc_hash::FxHashMap;
use twox_hash::XxHash3_128;
use warpsmith_cubin::{
    Cubin,
    fatbin::{self, Image, Kind},
};
use warpsmith_isa::{Architecture, Suffix};
use warpsmith_runner::capture::Signature;

use crate::{
    cli::{files, kernel::Outline, ptxas::Foreign},
    ptx,
};

const NO_PTX: &str = "without PTX for this GPU";

/// A module, ready to be written into cases.
pub struct Source {
    pub ptx: String,
    pub options: Vec<String>,
    pub signatures: FxHashMap<String, Signature>,
}

/// What a ptxas that the program ran was given.
struct Input {
    ptx: String,
    options: Vec<String>,
}

#[derive(Default)]
pub struct Sources {
    /// By the hash of the cubin's code.
    assembled: FxHashMap<u128, Input>,
    /// The first ptxas that the program ran.
    pub ptxas: Option<PathBuf>,
}

/// The same for a cubin and for what a fatbin or a link of it alone has made of it.
fn hash_of_code(cubin: &[u8]) -> Option<u128> {
    let mut kernels = Cubin::read(cubin).ok()?.kernels;
    kernels.sort_by(|one, other| one.name.cmp(&other.name));
    let parts = kernels.iter().flat_map(|it| {
        it.name
            .bytes()
            .chain(it.code.iter().flat_map(|word| word.to_le_bytes()))
            .chain(it.literals.iter().copied())
    });
    Some(XxHash3_128::oneshot(&Vec::from_iter(parts)))
}

impl Sources {
    /// Takes note of a ptxas that has ended, given its folder, its path and its arguments.
    pub fn note_assembly(&mut self, words: &[Vec<u8>]) -> Option<()> {
        let words =
            Vec::from_iter(words.iter().map(|word| OsString::from(OsStr::from_bytes(word))));
        let [folder, program, arguments @ .., _] = &words[..] else { return None };
        let (mut inputs, mut output, mut options) =
            (Vec::new(), PathBuf::from("elf.o"), Vec::new());
        let mut arguments = Foreign::read(arguments).ok()?.words.into_iter();
        while let Some(word) = arguments.next() {
            let text = word.to_string_lossy();
            match text.split_once('=').unwrap_or((&text, "")) {
                ("-o" | "--output-file", "") => output = arguments.next()?.into(),
                ("-o" | "--output-file", path) => output = path.into(),
                ("-v" | "--verbose", _) => {}
                _ if !text.starts_with('-') && Path::new(folder).join(&word).is_file() => {
                    inputs.push(word)
                }
                _ => options.push(text.into_owned()),
            }
        }
        let [input] = &inputs[..] else { return None };
        let ptx = files::read_text(&Path::new(folder).join(input)).ok()?;
        let hash = hash_of_code(&fs::read(Path::new(folder).join(output)).ok()?)?;
        self.assembled.insert(hash, Input { ptx, options });
        self.ptxas.get_or_insert(program.into());
        Some(())
    }

    /// For an image that runs on a GPU with the architecture of that number. The error says why its
    /// kernels cannot be captured.
    pub fn find(&self, image: &[u8], gpu: u16) -> Result<Arc<Source>, String> {
        let Input { ptx, options } = match fatbin::holds_machine_code(image) {
            true => self.in_machine_code(image, gpu).ok_or(NO_PTX)?,
            false => {
                let ptx = files::text(image.into());
                Input { options: vec![arch_option(ptx::target_of(&ptx).ok_or(NO_PTX)?, gpu)], ptx }
            }
        };
        let module = ptx::check_as_written(&ptx)
            .map_err(|error| format!("with PTX that warpsmith cannot read{error}"))?;
        let signatures =
            Outline::all(&module).map(|(name, it)| (name.into(), it.signature())).collect();
        Ok(Arc::new(Source { ptx, options, signatures }))
    }

    fn in_machine_code(&self, bytes: &[u8], gpu: u16) -> Option<Input> {
        let assembled = |cubin: &[u8]| {
            let Input { ptx, options } = self.assembled.get(&hash_of_code(cubin)?)?;
            Some(Input { ptx: ptx.clone(), options: options.clone() })
        };
        if let Some(input) = assembled(bytes) {
            return Some(input);
        }
        let suits = |&Image { architecture: Architecture { number, suffix }, .. }: &Image| {
            if suffix == Suffix::Portable { number <= gpu } else { number == gpu }
        };
        let mut images = Vec::from_iter(fatbin::images(bytes).ok()?.into_iter().filter(suits));
        images.sort_by_key(|it| {
            std::cmp::Reverse((it.architecture.number, it.architecture.suffix != Suffix::Portable))
        });
        let of_kind = |kind| images.iter().filter(move |image| image.kind == kind);
        let built_here = of_kind(Kind::Cubin)
            .take(1)
            .filter(|_| !self.assembled.is_empty())
            .find_map(|it| assembled(&it.contents().ok()?));
        built_here.or_else(|| {
            let image = of_kind(Kind::Ptx).next()?;
            let own = image.options.split_whitespace().map(String::from);
            let options = own.chain([arch_option(image.architecture, gpu)]).collect();
            Some(Input { ptx: files::text(image.contents().ok()?), options })
        })
    }
}

/// The option with which the driver would assemble PTX for `target`.
fn arch_option(target: Architecture, gpu: u16) -> String {
    let suffix = if target.number == gpu { target.suffix } else { Suffix::Portable };
    format!("-arch={}", Architecture { number: gpu, suffix })
}
