//! `warpsmith fatbin`: creates fatbins, and lists and extracts what is in them.

use std::{
    error::Error,
    fs,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use warpsmith_cubin::fatbin::{self, Compression, Image, Kind};

use super::{
    Outcome, files,
    input::Selection,
    parse_options,
    ptxas::{Log, Source},
};
use crate::{Architecture, Diagnostics, Options, ptx};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a fatbin of cubins, or of a PTX module assembled for several architectures
    Create(Creation),
    /// List the images of a fatbin, a program or a library
    List {
        #[arg(value_name = "FILE")]
        path: PathBuf,
    },
    /// Write the images of a fatbin, a program or a library as FILE.NUMBER.sm_NN.cubin and .ptx
    Extract {
        #[arg(value_name = "FILE")]
        path: PathBuf,
        /// Write them to this folder
        #[arg(short, long, value_name = "FOLDER", default_value = ".")]
        output: PathBuf,
        #[command(flatten)]
        selection: Selection,
    },
}

#[derive(clap::Args)]
pub struct Creation {
    /// PTX modules and cubins: the same kernels, each for other architectures
    #[arg(required = true, value_name = "FILE")]
    inputs: Vec<PathBuf>,
    /// The fatbin
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Assemble PTX for these architectures, or with none, for no one [default: its .target]
    #[arg(long = "arch", value_name = "sm_NN,...|none", value_delimiter = ',')]
    #[arg(value_parser = architecture_or_none)]
    architectures: Vec<Option<Architecture>>,
    /// Leave out the PTX, which the driver assembles when no cubin fits the GPU
    #[arg(long)]
    no_ptx: bool,
    /// How to store the images
    #[arg(long, value_enum, default_value_t = Compression::Zstd)]
    compress: Compression,
    /// One more option for the assembler and for the driver's, as in --option=-O2
    #[arg(long = "option", value_name = "OPTION", allow_hyphen_values = true)]
    options: Vec<String>,
}

fn architecture_or_none(name: &str) -> Result<Option<Architecture>, String> {
    (name != "none").then(|| name.parse()).transpose().map_err(|error| format!("{error}"))
}

impl Command {
    pub fn run(self, program: &str) -> Outcome {
        match self {
            Self::Create(creation) => creation.run(program)?,
            Self::List { path } => list(&path)?,
            Self::Extract { path, output, selection } => extract(&path, &output, &selection)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

type Fallible<T = ()> = Result<T, Box<dyn Error>>;

/// Puts a file's name before an error about it.
fn about<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> String {
    move |error| format!("{}: {error}", path.display())
}

impl Creation {
    fn run(&self, program: &str) -> Fallible {
        let options = parse_options(&self.options)?;
        let mut images: Vec<Image> = Vec::new();
        for path in &self.inputs {
            let bytes = files::read(path).map_err(about(path))?;
            let made = if fatbin::holds_machine_code(&bytes) {
                vec![Image::of_cubin(bytes).map_err(about(path))?]
            } else {
                let source = Source { name: path.display().to_string(), text: files::text(bytes) };
                let mut log = Log::new(program);
                let made = self.images_of_ptx(&source, options.clone(), &mut log);
                let made = made.map_err(|Diagnostics(errors)| log.diagnose(&source, &errors));
                log.print();
                made.map_err(|()| about(path)("the module did not assemble"))?
            };
            for image in made {
                let Image { kind, architecture, .. } = image;
                if images.iter().any(|it| (it.kind, it.architecture) == (kind, architecture)) {
                    let clash = format!("a second {kind} for {architecture}; the driver loads one");
                    return Err(about(path)(clash).into());
                }
                images.push(image.compressed(self.compress)?);
            }
        }
        if images.is_empty() {
            return Err("the fatbin would be empty".into());
        }
        Ok(files::write_output(&self.output, &fatbin::write(&images), &self.inputs)?)
    }

    fn images_of_ptx(
        &self,
        source: &Source,
        mut options: Options,
        log: &mut Log,
    ) -> Result<Vec<Image<'static>>, Diagnostics> {
        let target = ptx::target_of(&source.text).unwrap_or(options.architecture);
        let module = ptx::check(&source.text, target)?;
        let mut images = Vec::new();
        let default = self.architectures.is_empty().then_some(target);
        for architecture in self.architectures.iter().copied().flatten().chain(default) {
            options.architecture = architecture;
            let assembled = crate::assemble(&source.text, &options)?;
            log.diagnose(source, &assembled.warnings);
            images.push(Image::of_cubin(assembled.cubin).expect("the assembler writes cubins"));
        }
        if !self.no_ptx {
            let version = (module.version.major.into(), module.version.minor.into());
            let image = Image::of_ptx(&as_ascii(&source.text), target, version);
            images.push(Image { options: self.options.join(" ").into(), ..image });
        }
        Ok(images)
    }
}

/// The driver refuses any other character. In a valid module they stand in comments and paths.
fn as_ascii(text: &str) -> String {
    let text = text.trim_start_matches('\u{feff}');
    text.replace(|letter: char| !letter.is_ascii(), "?").replace('\0', " ")
}

fn list(path: &Path) -> Fallible {
    let bytes = files::read(path).map_err(about(path))?;
    let images = fatbin::images(&bytes).map_err(about(path))?;
    let mut out = BufWriter::new(io::stdout().lock());
    writeln!(out, "image  kind   for           bytes      stored  compression")?;
    for (number, image) in (1..).zip(images) {
        let Image { kind, size, compression, .. } = image;
        let (architecture, stored) = (image.architecture.to_string(), image.stored.len());
        writeln!(
            out,
            "{number:5}  {kind:5}  {architecture:7}  {size:10}  {stored:10}  {compression}"
        )?;
    }
    Ok(out.flush()?)
}

fn extract(path: &Path, folder: &Path, selection: &Selection) -> Fallible {
    let bytes = files::read(path).map_err(about(path))?;
    let mut images = Vec::from_iter((1..).zip(fatbin::images(&bytes).map_err(about(path))?));
    images.retain(|(_, image)| {
        image.kind != Kind::Other
            && selection.architecture.is_none_or(|it| it == image.architecture)
    });
    if images.is_empty() {
        return Err(about(path)("it holds no such cubin or PTX").into());
    }
    fs::create_dir_all(folder).map_err(about(folder))?;
    for (number, image) in images {
        let mut name = path.file_stem().unwrap_or_default().to_owned();
        name.push(format!(".{number}.{}.{}", image.architecture, image.kind));
        let output = folder.join(name);
        files::write_output(&output, &image.contents().map_err(about(path))?, [path])?;
        writeln!(io::stdout(), "{}", output.display())?;
    }
    Ok(())
}
