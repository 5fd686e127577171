//! The options that the assembler acts on, and the [`Options`] that they add up to.

use std::{cell::RefCell, error::Error, ffi::OsString, path::PathBuf, str::FromStr};

use clap::{Command, CommandFactory, FromArgMatches, Parser};
use warpsmith_isa::Target;

use super::{log::Format, overrides::OverrideArguments, spelling::respell};
use crate::{Architecture, CudaRelease, DebugLevel, OptimizationLevel, Options, pipeline::Pass};

/// A command line that cannot be followed. The message is ptxas's, where ptxas has one.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OptionError(pub(super) String);

/// ptxas spells a short name with one dash, however long it is. Here it is the option's alias.
#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true, args_override_self = true)]
pub(super) struct Arguments {
    pub inputs: Vec<PathBuf>,

    /// Generate code for 'sm_75', 'sm_80', 'sm_86', 'sm_87', 'sm_88', 'sm_89', 'sm_90' (the
    /// default), 'sm_90a', or 'sm_100', 'sm_103', 'sm_120' and 'sm_121', each also with an a or an
    /// f. With compute_NN, only check the PTX
    #[arg(long, alias = "arch", value_name = "NAME", value_parser = gpu)]
    gpu_name: Option<Gpu>,
    /// Write for the linker and the driver of this CUDA, from 12.0 to 13.5; the default is 13.0
    #[arg(long, value_name = "X.Y", value_parser = CudaRelease::from_str)]
    pub cuda_release: Option<CudaRelease>,
    /// Write the cubin here; the default is elf.o
    #[arg(long, alias = "o", value_name = "FILE")]
    pub output_file: Option<PathBuf>,
    /// Take the module from this text
    #[arg(long, alias = "ias", value_name = "PTX")]
    pub input_as_string: Vec<OsString>,
    /// Read more arguments from these files
    #[arg(long, alias = "optf", value_name = "FILE,...")]
    options_file: Vec<PathBuf>,
    /// Optimize at level 0, 1, 2 or 3 (the default)
    #[arg(long, alias = "O", value_name = "N", value_parser = level)]
    opt_level: Option<OptimizationLevel>,
    /// Let a thread use at most N registers; also archmin and archmax
    #[arg(long, alias = "maxrregcount", value_name = "N", value_parser = register_limit)]
    maxrregcount: Option<RegisterLimit>,
    /// With -c, the same for functions that are not kernels
    #[arg(long, alias = "func-maxrregcount", value_name = "N", value_parser = register_limit)]
    device_function_maxrregcount: Option<RegisterLimit>,
    /// Fuse multiplications and additions that name no rounding; the default is true
    #[arg(long, alias = "fmad", value_name = "true|false", value_parser = boolean)]
    fmad: Option<bool>,
    #[command(flatten)]
    overrides: OverrideArguments,
    /// The width of an address, which is 64
    #[arg(long, alias = "m", value_name = "BITS", value_parser = machine)]
    machine: Option<()>,
    /// Write an object for nvlink, in place of a whole program
    #[arg(long, alias = "c")]
    compile_only: bool,
    /// Write a program that nvlink completes with the device runtime. It is an object, as with -c
    #[arg(long, alias = "ewp")]
    extensible_whole_program: bool,
    /// Write functions that a tool can call from any code: 24 registers, and no uniform ones
    #[arg(long, alias = "astoolspatch")]
    compile_as_tools_patch: bool,
    /// Do not optimize, and write line tables and frame descriptions
    #[arg(long, alias = "g")]
    device_debug: bool,
    /// Write line tables
    #[arg(long, alias = "lineinfo")]
    generate_line_info: bool,
    /// Write nothing for debuggers, whatever -g and -lineinfo ask
    #[arg(long, alias = "suppress-debug-info")]
    suppress_debug_info: bool,

    /// Print each kernel's registers, stack, spills and shared memory
    #[arg(long, alias = "v")]
    pub verbose: bool,
    /// The same as -v
    #[arg(long, alias = "v2")]
    pub verbose2: bool,
    /// Warn about each function that spills registers
    #[arg(long, alias = "warn-spills")]
    pub warn_on_spills: bool,
    /// Warn about each function that has a stack frame
    #[arg(long, alias = "warn-lmem-usage")]
    pub warn_on_local_memory_usage: bool,
    /// Fail on any warning
    #[arg(long, alias = "Werror")]
    pub warning_as_error: bool,
    /// Print no warnings
    #[arg(long, alias = "w")]
    pub disable_warnings: bool,
    /// Print one line for each message, or its source too; the default on a terminal is excerpt
    #[arg(long, value_name = "line|excerpt", value_parser = message_format)]
    pub message_format: Option<Format>,

    /// Leave out these optional passes
    #[arg(long, value_name = "PASS,...", value_delimiter = ',')]
    disable_pass: Vec<String>,
    /// List the program on standard output after these passes, or after all
    #[arg(long, value_name = "PASS,...|all", value_delimiter = ',')]
    print_after: Vec<String>,
    /// Use the kernels of this file, which --emit wrote from the same PTX, from their stage on
    #[arg(long, value_name = "FILE")]
    pub edited_ir: Option<PathBuf>,
    /// Verify the program after every pass, and prove the register allocation
    #[arg(long)]
    verify: bool,
    /// Print the time that each pass took
    #[arg(long)]
    pub time_passes: bool,
    #[command(flatten)]
    pub trace: super::time_trace::Arguments,
    /// Let the schedule use N registers, even at a cost in occupancy
    #[arg(long, value_name = "N", value_parser = small_count)]
    register_budget: Option<u8>,
    /// Make N copies of each loop that can be unrolled
    #[arg(long, value_name = "N", value_parser = small_count)]
    unroll: Option<u8>,
    /// Schedule by other guesses at the latencies, the Nth of many
    #[arg(long, value_name = "N", value_parser = small_count)]
    schedule_seed: Option<u8>,
    #[command(flatten)]
    pub reports: crate::cli::reports::Arguments,

    /// Print the PTX versions that are accepted
    #[arg(long, alias = "version-ls")]
    pub list_version: bool,
    /// Print the numbers of the architectures that code is generated for
    #[arg(long, alias = "arch-ls")]
    pub list_arch: bool,
    /// Print the version
    #[arg(long, alias = "V")]
    pub version: bool,
    /// Print this text
    #[arg(long, alias = "h")]
    pub help: bool,
}

/// An understood command line.
pub(super) struct Invocation {
    pub arguments: Arguments,
    pub options: Options,
    /// Whether the architecture is a virtual one, for which nothing is written.
    pub only_checks: bool,
    pub warnings: Vec<String>,
}

/// The settings that ptxas's options, such as `-arch=sm_90a` and `-O1`, ask for.
pub fn parse_options(
    words: impl IntoIterator<Item = impl Into<OsString>>,
) -> Result<Options, OptionError> {
    let invocation = Invocation::parse(words.into_iter().map(Into::into).collect())?;
    match invocation.arguments.inputs.first() {
        Some(word) => Err(OptionError(format!("'{}' is not an option", word.display()))),
        None => Ok(invocation.options),
    }
}

thread_local! {
    /// A process that assembles many modules describes the options only once.
    static COMMAND: RefCell<Command> = RefCell::new(Arguments::command());
}

impl Invocation {
    pub fn parse(words: Vec<OsString>) -> Result<Self, OptionError> {
        let (respelled, matches) = COMMAND.with_borrow_mut(|command| {
            let mut respelled = respell(command, words)?;
            let matches = command.try_get_matches_from_mut(std::mem::take(&mut respelled.words));
            Ok((respelled, matches))
        })?;
        let arguments = matches
            .and_then(|mut matches| Arguments::from_arg_matches_mut(&mut matches))
            .map_err(|error| {
                OptionError(error.source().map_or(error.kind().to_string(), ToString::to_string))
            })?;

        let Gpu { architecture, is_virtual } = arguments.gpu_name.unwrap_or(Gpu::DEFAULT);
        let mut warnings = respelled.warnings;
        let mut options = Options::new(architecture);
        options.cuda_release = arguments.cuda_release.unwrap_or_default();
        options.level = arguments.level()?;
        options.debug = arguments.debug_level();
        options.is_relocatable = arguments.compile_only || arguments.extensible_whole_program;
        if arguments.compile_only && arguments.extensible_whole_program {
            warnings.push(
                "Conflicting options '--compile-only' and '--extensible-whole-program' specified, \
                 ignoring '--extensible-whole-program' option"
                    .into(),
            );
        }
        options.fuse_multiply_add = arguments.fmad.unwrap_or(options.fuse_multiply_add);
        options.disabled_passes.clone_from(&arguments.disable_pass);
        options.print_after.clone_from(&arguments.print_after);
        options.verify |= arguments.verify;
        options.register_budget = arguments.register_budget.map(u32::from);
        options.unroll = arguments.unroll;
        options.schedule_seed = arguments.schedule_seed;
        options.keeps_traces = arguments.reports.are_wanted();
        options.overrides =
            arguments.overrides.resolve(arguments.maxrregcount.is_some(), &mut warnings);
        if !is_virtual {
            if let Some(refusal) = respelled.refusal {
                return Err(refusal);
            }
            options.max_registers = (arguments.maxrregcount)
                .and_then(|limit| limit.within(architecture, &mut warnings));
            options.overrides.function_registers = (arguments.device_function_maxrregcount)
                .and_then(|limit| limit.within(architecture, &mut warnings));
            if arguments.compile_as_tools_patch {
                ask_for_tools_patch(&mut options)?;
            }
        }
        Ok(Self { arguments, options, only_checks: is_virtual, warnings })
    }
}

fn ask_for_tools_patch(options: &mut Options) -> Result<(), OptionError> {
    let refuse = |what: String| {
        Err(OptionError(format!("{what} conflicts with option '--compile-as-tools-patch'")))
    };
    let least = Target::of(options.architecture).map(|target| target.limits.min_registers);
    if options.is_relocatable {
        return refuse("Writing an object for nvlink".into());
    } else if let Some(count) = options.max_registers.filter(|&count| Some(count) != least) {
        return refuse(format!("Value '{count}' of 'maxrregcount'"));
    }
    (options.is_tools_patch, options.is_relocatable) = (true, true);
    (options.max_registers, options.overrides.function_registers) = (least, least);
    // Combining atomics takes `REDUX`, which writes a uniform register.
    options.disable(Pass::WarpAtomics);
    options.disable(Pass::Uniform);
    Ok(())
}

impl Arguments {
    pub fn named_architecture(&self) -> Option<Architecture> {
        self.gpu_name.map(|gpu| gpu.architecture)
    }

    /// Whether something is asked for that only generating code can give.
    pub fn inspects_code(&self) -> bool {
        self.reports.are_wanted() || !self.print_after.is_empty() || self.time_passes
    }

    fn debug_level(&self) -> DebugLevel {
        match self {
            Self { suppress_debug_info: true, .. } => DebugLevel::None,
            Self { device_debug: true, .. } => DebugLevel::Frames,
            Self { generate_line_info: true, .. } => DebugLevel::Lines,
            _ => DebugLevel::None,
        }
    }

    fn level(&self) -> Result<OptimizationLevel, OptionError> {
        match (self.device_debug, self.opt_level) {
            (false, level) => Ok(level.unwrap_or_default()),
            (true, None | Some(OptimizationLevel::O0)) => Ok(OptimizationLevel::O0),
            (true, Some(_)) => Err(OptionError("Optimized debugging not supported".into())),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Gpu {
    pub architecture: Architecture,
    pub is_virtual: bool,
}

impl Gpu {
    const DEFAULT: Self = Self { architecture: Architecture::SM_90, is_virtual: false };

    /// Reads a name such as `sm_90` or `compute_52`, whether or not that architecture exists.
    pub fn named(name: &str) -> Option<Self> {
        let virtual_number = name.strip_prefix("compute_").or(name.strip_prefix("lto_"));
        let real_name = virtual_number.map_or(name.into(), |number| format!("sm_{number}"));
        Some(Self { architecture: real_name.parse().ok()?, is_virtual: virtual_number.is_some() })
    }
}

/// XLA reads these words as "this assembler lacks the architecture".
pub fn undefined_gpu(name: &str) -> String {
    format!("Value '{name}' is not defined for option 'gpu-name'")
}

fn gpu(name: &str) -> Result<Gpu, String> {
    let undefined = || undefined_gpu(name);
    let gpu = Gpu::named(name).filter(|gpu| gpu.architecture.exists());
    let Gpu { architecture, is_virtual } = gpu.ok_or_else(undefined)?;
    if !is_virtual && Target::of(architecture).is_none() {
        return Err(format!("{}: {}", undefined(), architecture.advice()));
    }
    Ok(Gpu { architecture, is_virtual })
}

#[derive(Clone, Copy)]
enum RegisterLimit {
    Least,
    Most,
    Count(i64),
}

impl RegisterLimit {
    /// The limit that applies on `architecture`, with a warning if it is not the one asked for.
    fn within(self, architecture: Architecture, warnings: &mut Vec<String>) -> Option<u32> {
        let limits = Target::of(architecture)?.limits;
        let least = limits.min_registers;
        let count = match self {
            Self::Least => return Some(least),
            Self::Most => return Some(limits.max_registers),
            Self::Count(count) => count,
        };
        let limit = u32::try_from(count).ok().filter(|&count| count <= limits.max_registers);
        match limit {
            None => warnings
                .push(format!("Too big maxrregcount value specified {count}, will be ignored")),
            Some(count) if count < least => warnings.push(format!(
                "For profile {architecture} adjusting per thread register count of {count} \
                 to lower bound of {least}"
            )),
            Some(_) => {}
        }
        limit.map(|count| count.max(least))
    }
}

fn register_limit(text: &str) -> Result<RegisterLimit, String> {
    match text {
        "archmin" => Ok(RegisterLimit::Least),
        "archmax" => Ok(RegisterLimit::Most),
        _ => number(text)
            .map(RegisterLimit::Count)
            .map_err(|_| format!("Invalid value '{text}' for option 'maxrregcount'")),
    }
}

fn level(text: &str) -> Result<OptimizationLevel, String> {
    Ok(match number(text)? {
        ..=0 => OptimizationLevel::O0,
        1 => OptimizationLevel::O1,
        2 => OptimizationLevel::O2,
        3.. => OptimizationLevel::O3,
    })
}

fn message_format(text: &str) -> Result<Format, String> {
    text.parse().map_err(|_| format!("Value '{text}' is not defined for option 'message-format'"))
}

fn small_count(text: &str) -> Result<u8, String> {
    let count = u8::try_from(number(text)?).ok().filter(|&count| count > 0);
    count.ok_or_else(|| format!("'{text}': expected a number from 1 to 255"))
}

fn machine(text: &str) -> Result<(), String> {
    match text {
        "64" => Ok(()),
        _ => Err(format!("Value '{text}' is not defined for option 'machine'")),
    }
}

pub(super) fn number(text: &str) -> Result<i64, String> {
    let value = match text.strip_prefix("0x") {
        Some(digits) => i64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    value.map_err(|_| format!("'{text}': expected a number"))
}

pub(super) fn boolean(text: &str) -> Result<bool, String> {
    text.parse().map_err(|_| format!("'{text}': expected true or false"))
}
