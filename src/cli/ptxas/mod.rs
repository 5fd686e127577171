//! The assembler's command line, with the spellings, messages and exit statuses of ptxas.

mod about;
mod arguments;
mod edited_ir;
pub mod embedded;
mod excerpt;
mod log;
mod overrides;
mod passive;
mod spelling;
mod time_trace;

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    ffi::OsString,
    fmt::Display,
    io::{self, Write},
    panic::{self, AssertUnwindSafe},
    path::Path,
    process::ExitCode,
    time::Instant,
};

use super::{
    files,
    substitute::{experiments, tally::Run},
};
use crate::{
    Assembled, CudaRelease, Diagnostic, Diagnostics, Options, Report, Severity, Span,
    report::explain::Subject,
};
use arguments::{Arguments, Invocation};
use log::Failed;

pub(super) use about::{build_name, fingerprint, own_fingerprint};
pub(super) use arguments::{Gpu, undefined_gpu};
pub use arguments::{OptionError, parse_options};
pub(super) use log::{Log, Source};
pub(super) use spelling::Foreign;

/// The status of every failure.
const FAILURE: u8 = 255;
/// The name under which other programs run the assembler. It has no companion commands.
pub(super) const PTXAS: &str = "ptxas";

/// The module with which XLA learns the newest PTX version, from the error that it gets.
const PROBE: &str = ".version 99.99";

/// `release` is that of the toolkit in which the assembler stands, if it stands in one.
pub(super) fn main(program: &str, words: Vec<OsString>, release: Option<CudaRelease>) -> ExitCode {
    main_with(program, words, release, &|_| {})
}

/// The same, where `adjust` has the last word on the options.
pub(super) fn main_with(
    program: &str,
    words: Vec<OsString>,
    release: Option<CudaRelease>,
    adjust: &dyn Fn(&mut Options),
) -> ExitCode {
    report_panics_as_internal_errors(program.into());
    keep_freed_memory();
    let mut log = Log::new(program);
    let is_probe = words.iter().any(|word| word == PROBE);
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| run(words, release, adjust, &mut log)));
    log.print();
    if let Ok(Ok(())) = outcome {
        return ExitCode::SUCCESS;
    }
    if is_probe { ExitCode::from(FAILURE) } else { count_refusal(log) }
}

/// Fails as the assembler does, without a look at the module.
pub(super) fn refuse(program: &str, reason: impl Display) -> ExitCode {
    let mut log = Log::new(program);
    log.fatal(reason);
    log.print();
    count_refusal(log)
}

fn count_refusal(log: Log) -> ExitCode {
    Run::Refused { reason: log.first_error().unwrap_or("an internal error".into()) }.record();
    ExitCode::from(FAILURE)
}

/// The options that are acted on, for completing them.
pub(super) fn command() -> clap::Command {
    <Arguments as clap::CommandFactory>::command()
}

fn run(
    words: Vec<OsString>,
    release: Option<CudaRelease>,
    adjust: &dyn Fn(&mut Options),
    log: &mut Log,
) -> Result<(), Failed> {
    let program = log.program;
    if program != PTXAS {
        match words.first() {
            None => return print(log, about::overview(program)),
            Some(word) => about::refuse_mistyped_command(word).map_err(|it| log.fatal(it))?,
        }
    }
    let mut invocation = Invocation::parse(words).map_err(|error| log.fatal(error))?;
    let release = invocation.arguments.cuda_release.or(release);
    invocation.options.cuda_release = release.unwrap_or_default();
    let Invocation { arguments, options, only_checks, warnings } = &mut invocation;
    if arguments.help {
        return print(log, about::help(program));
    } else if arguments.version {
        return print(log, about::version(program, options.cuda_release));
    } else if arguments.list_version {
        return print(log, about::ptx_versions());
    } else if arguments.list_arch {
        return print(log, about::architectures());
    }
    log.format = arguments.message_format.unwrap_or(log.format);
    begin_log(arguments, warnings, log);

    let architecture = arguments.named_architecture();
    if let Some(text) = arguments.reports.produce_for_machine_code(&arguments.inputs, architecture)
    {
        let text = text.map_err(|error| log.fatal(error))?;
        return print(log, text);
    }
    let Some((source, later_starts)) = read_source(arguments).map_err(|error| log.fatal(error))?
    else {
        return print(log, about::help(program));
    };
    options.later_starts = later_starts;
    adjust(options);
    let options = &*options;
    // The answer must also suit the toolkit's ptxas, which gets the architectures that we lack.
    if let Some((major, minor)) =
        release.filter(|_| source.text == PROBE).map(CudaRelease::ptx_version)
    {
        let message = format!("Unsupported {PROBE}; current version is '{major}.{minor}'");
        return Err(log
            .reject(&source, &[Diagnostic::new(Severity::Fatal, Some(Span::default()), message)]));
    }
    if *only_checks {
        if arguments.inspects_code() {
            let message = format!(
                "A virtual architecture has no code to explain, list or time; -arch={} has",
                options.architecture
            );
            // nvcc gives the same options to its check of the PTX as to the run that assembles it.
            if program != PTXAS {
                return Err(log.fatal(message));
            }
            log.say(Severity::Info, message);
        }
        let module =
            crate::ptx::check_joined(&source.text, &options.later_starts, options.architecture)
                .map_err(|Diagnostics(errors)| log.reject(&source, &errors))?;
        log.diagnose(&source, &module.warnings);
        return log.require_no_errors().map(|()| Run::Checked.record());
    }

    let (assembled, printed) = compile(&source, arguments, options, log)?;
    print(log, printed)?;
    log.require_no_errors()?;
    let output = arguments.output_file.as_deref().unwrap_or(Path::new("elf.o"));
    let subject = Subject { name: &source.name, ptx: &source.text, options, assembled: &assembled };
    let cubin = experiments::apply(subject).map_err(|error| log.fatal(error))?;
    files::write_output(output, &cubin, arguments.inputs.iter().chain(&arguments.edited_ir))
        .map_err(|error| log.fatal(error))?;
    Run::Assembled { kernels: assembled.report.kernels.len() }.record();
    Ok(())
}

/// Decides what becomes of warnings, and gives those about the command line.
fn begin_log(arguments: &Arguments, warnings: &[String], log: &mut Log) {
    if arguments.disable_warnings {
        log.warnings = None;
    } else if arguments.warning_as_error {
        log.warnings = Some(Severity::Error);
    }
    warnings.iter().for_each(|warning| log.say(Severity::Warning, warning));
}

/// Assembles a module, and makes the reports that were asked for. The text is for standard output.
fn compile(
    source: &Source,
    arguments: &Arguments,
    options: &Options,
    log: &mut Log,
) -> Result<(Assembled, String), Failed> {
    let mut options = options.clone();
    let edited = arguments.edited_ir.as_deref().map(|path| edited_ir::add(path, &mut options));
    let edited = edited.transpose().map_err(|error| log.fatal(error))?.unwrap_or_default();
    let (options, start) = (&options, Instant::now());
    let assembled = crate::assemble(&source.text, options)
        .map_err(|Diagnostics(errors)| log.reject(source, &errors))?;
    Run::note_if_unproven(options.architecture);
    let report = &assembled.report;
    edited_ir::require_used(&edited, report).map_err(|error| log.fatal(error))?;
    arguments.trace.record(&source.name, start.elapsed(), report).map_err(|it| log.fatal(it))?;

    log.diagnose(source, &assembled.warnings);
    warn_about_frames(arguments, report, log);
    if arguments.verbose || arguments.verbose2 {
        log.text += &report.verbose(log.program, options.architecture).to_string();
    }
    if arguments.time_passes {
        log.text += &report.pass_times.to_string();
    }
    let mut printed = assembled.listings.clone();
    if arguments.reports.are_wanted() {
        let subject =
            Subject { name: &source.name, ptx: &source.text, options, assembled: &assembled };
        let text = arguments.reports.produce(subject, &arguments.inputs);
        printed += &text.map_err(|error| log.fatal(error))?;
    }
    Ok((assembled, printed))
}

/// The modules that the command line names, if any, as one text, and where the later ones begin.
fn read_source(arguments: &Arguments) -> Result<Option<(Source, Vec<usize>)>, String> {
    let from_files = arguments.inputs.iter().map(|path| {
        let name = path.display().to_string();
        let text = files::read(path)
            .map(files::text)
            .map_err(|error| format!("Input file '{name}' could not be opened: {error}"))?;
        Ok::<_, String>(Source { name, text })
    });
    let given = arguments.input_as_string.iter().map(|text| {
        Ok(Source { name: embedded::UNNAMED.into(), text: text.to_string_lossy().into() })
    });
    let mut sources = from_files.chain(given);
    let Some(mut joined) = sources.next().transpose()? else { return Ok(None) };
    let later_starts = sources.map(|next| joined.append(&next?));
    let later_starts = later_starts.collect::<Result<_, _>>()?;
    Ok(Some((joined, later_starts)))
}

fn warn_about_frames(arguments: &Arguments, report: &Report, log: &mut Log) {
    for (name, frame) in report.kernels.iter().rev().flat_map(|kernel| kernel.frames()) {
        let (stores, loads, size) = (frame.spill_store_bytes, frame.spill_load_bytes, frame.bytes);
        if arguments.warn_on_spills && (stores, loads) != (0, 0) {
            let message = format!(
                "Registers are spilled to local memory in function '{name}', \
                 {stores} bytes spill stores, {loads} bytes spill loads"
            );
            log.say(Severity::Warning, message);
        }
        if arguments.warn_on_local_memory_usage && size != 0 {
            let message = format!(
                "Local memory used for function '{name}', size of stack frame: {size} bytes"
            );
            log.say(Severity::Warning, message);
        }
    }
}

fn print(log: &mut Log, text: impl Display) -> Result<(), Failed> {
    match io::stdout().write_all(text.to_string().as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(log.fatal(format_args!("Standard output could not be written: {error}")))
        }
        _ => Ok(()),
    }
}

fn report_panics_as_internal_errors(program: String) {
    panic::set_hook(Box::new(move |panic| {
        let cause = panic.payload_as_str().unwrap_or("no cause is known");
        let place = panic.location().map_or(String::new(), |place| format!(" at {place}"));
        let mut log = Log::new(&program);
        log.fatal(format_args!("Internal error in warpsmith{place}: {cause}"));
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            log.text += &backtrace.to_string();
        }
        log.print();
    }));
}

/// glibc gives back to the system any freed block that is larger than all that it has given back
/// before, and the next pass then waits for new pages. Freeing one large block ends that.
fn keep_freed_memory() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(4 << 20)));
}
