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
    fatbin::{self, Kind},
};
use warpsmith_isa::{Architecture, Suffix};
use warpsmith_runner::capture::Signature;

use crate::{
    cli::{
        embedded, files,
        kernel::Outline,
        ptxas::Foreign,
        substitute::jit::{jit_architecture, suitable},
    },
    ptx,
};

const NO_PTX: &str = "without PTX for this GPU";

/// A module, ready to be written into cases.
pub struct Source {
    pub ptx: String,
    pub options: Vec<String>,
    pub signatures: FxHashMap<String, Signature>,
}

/// What an assembler that the program ran was given.
#[derive(Clone)]
struct Input {
    ptx: String,
    options: Vec<String>,
}

#[derive(Default)]
pub struct Sources {
    /// By the hash of the cubin's code. One that was linked may have several.
    assembled: FxHashMap<u128, Vec<Input>>,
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
        self.assembled.insert(hash, vec![Input { ptx, options }]);
        self.ptxas.get_or_insert(program.into());
        Some(())
    }

    /// Takes note of a cubin that a library has made, given it, its options and its inputs.
    pub fn note_compilation(&mut self, parts: &[Vec<u8>]) -> Option<()> {
        let [cubin, options, inputs @ ..] = parts else { return None };
        let options =
            Vec::from_iter(String::from_utf8_lossy(options).split('\0').map(String::from));
        let modules = inputs.iter().flat_map(|input| match fatbin::holds_machine_code(input) {
            true => self.inputs_of(input).unwrap_or_default(),
            false => vec![Input {
                ptx: embedded::Source::up_to_nul(input).text,
                options: options.clone(),
            }],
        });
        // A case is a whole program.
        let whole = modules.map(|mut input| {
            input.options.retain(|option| option != "-c" && option != "-v");
            input
        });
        let whole = Some(Vec::from_iter(whole)).filter(|it| !it.is_empty())?;
        self.assembled.insert(hash_of_code(cubin)?, whole);
        Some(())
    }

    /// The modules of an image that runs on a GPU with the architecture of that number. The error says
    /// why its kernels cannot be captured.
    pub fn find(&self, image: &[u8], gpu: u16) -> Result<Vec<Arc<Source>>, String> {
        let inputs = match fatbin::holds_machine_code(image) {
            true => self.in_machine_code(image, gpu).ok_or(NO_PTX)?,
            false => {
                let ptx = files::text(image.into());
                vec![Input {
                    options: vec![arch_option(ptx::target_of(&ptx).ok_or(NO_PTX)?, gpu)],
                    ptx,
                }]
            }
        };
        let source = |Input { ptx, options }| {
            let module = ptx::check_as_written(&ptx)
                .map_err(|error| format!("with PTX that warpsmith cannot read{error}"))?;
            let signatures =
                Outline::all(&module).map(|(name, it)| (name.into(), it.signature())).collect();
            Ok(Arc::new(Source { ptx, options, signatures }))
        };
        inputs.into_iter().map(source).collect()
    }

    fn inputs_of(&self, cubin: &[u8]) -> Option<Vec<Input>> {
        self.assembled.get(&hash_of_code(cubin)?).cloned()
    }

    fn in_machine_code(&self, bytes: &[u8], gpu: u16) -> Option<Vec<Input>> {
        if let Some(inputs) = self.inputs_of(bytes) {
            return Some(inputs);
        }
        let images = fatbin::images(bytes).ok()?;
        let images = suitable(&images, gpu);
        let best = |kind| images.iter().find(move |image| image.kind == kind);
        let built_here = best(Kind::Cubin)
            .filter(|_| !self.assembled.is_empty())
            .and_then(|it| self.inputs_of(&it.contents().ok()?));
        built_here.or_else(|| {
            let image = best(Kind::Ptx)?;
            let own = image.options.split_whitespace().map(String::from);
            let options = own.chain([arch_option(image.architecture, gpu)]).collect();
            Some(vec![Input { ptx: files::text(image.contents().ok()?), options }])
        })
    }
}

/// The option with which the driver would assemble PTX for `target`.
fn arch_option(target: Architecture, gpu: u16) -> String {
    format!(
        "-arch={}",
        jit_architecture(target, Architecture { number: gpu, suffix: Suffix::Portable })
    )
}
