//! Runs both assemblers as processes, and their kernels side by side.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use wait4::Wait4;
use warpsmith_cubin::Cubin;
use warpsmith_isa::{Generation, Opcode};
use warpsmith_runner::{Failure, Gpu, LaunchFile};

use super::{
    Arguments,
    results::{Build, Case, Results},
};

const MODULE: &str = "kernel.ptx";
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// The clock of a process is too coarse for less.
const LEAST_SECONDS: f64 = 1e-4;

pub fn measure_all(arguments: &Arguments, results: &mut Results) -> Result<()> {
    let ours = match &arguments.assembler {
        Some(path) => path.clone(),
        None => std::env::current_exe()?.with_file_name("warpsmith"),
    };
    let (scratch, cases) = (tempfile::tempdir()?, find_cases(&arguments.folders)?);
    let cubin_of = |index: usize, side: &str| scratch.path().join(format!("{index}.{side}.cubin"));
    // A child's peak memory never reads below its parent's, so the large launches come last.
    for (index, (name, folder)) in cases.iter().enumerate() {
        eprintln!("assembling {}/{}: {name}", index + 1, cases.len());
        let options = options_of(folder).with_context(|| name.clone())?;
        let build = |program, side| {
            assemble(program, &options, folder, &cubin_of(index, side), arguments.runs)
        };
        let (ours, ptxas) = (build(&ours, "ours")?, build(&arguments.ptxas, "ptxas")?);
        results.add(name, Case { ours: Some(ours), ptxas: Some(ptxas), ..Case::default() });
    }
    let mut gpu = Gpu::new(&["benchmark", "--gpu-worker"], TIME_LIMIT);
    for (index, (name, folder)) in cases.iter().enumerate() {
        let launch = folder.join("bench.toml");
        if arguments.gpu && launch.exists() && results.0[name].failure().is_none() {
            eprintln!("timing {}/{}: {name}", index + 1, cases.len());
            let cubins = [fs::read(cubin_of(index, "ptxas"))?, fs::read(cubin_of(index, "ours"))?];
            let case = match time(&mut gpu, &launch, &cubins) {
                Err(failure @ Failure::Unavailable(_)) => return Err(failure.into()),
                Err(failure) => Case { error: Some(failure.to_string()), ..Case::default() },
                Ok(case) => case,
            };
            results.add(name, case);
        }
    }
    Ok(())
}

fn find_cases(roots: &[PathBuf]) -> Result<Vec<(String, PathBuf)>> {
    let (mut cases, mut pending) = (Vec::new(), roots.to_vec());
    while let Some(folder) = pending.pop() {
        let folder = folder.canonicalize().with_context(|| folder.display().to_string())?;
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            pending.extend(entry.file_type()?.is_dir().then(|| entry.path()));
        }
        if folder.join(MODULE).is_file() {
            let last = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
            cases.push((
                format!("{}/{}", last(folder.parent().unwrap_or(&folder)), last(&folder)),
                folder,
            ));
        }
    }
    cases.sort();
    cases.dedup();
    Ok(cases)
}

/// Those of the case's launch, or else the architecture on the module's `.target` line.
fn options_of(folder: &Path) -> Result<Vec<String>> {
    #[derive(serde::Deserialize)]
    struct Launch {
        #[serde(default)]
        options: Vec<String>,
    }
    let mut launches = ["bench.toml", "check.toml"].into_iter().map(|name| folder.join(name));
    if let Some(path) = launches.find(|path| path.exists()) {
        return Ok(toml::from_str::<Launch>(&fs::read_to_string(path)?)?.options);
    }
    let text = fs::read(folder.join(MODULE))?;
    let text = String::from_utf8_lossy(&text);
    let targets = text.lines().find_map(|line| line.trim().strip_prefix(".target"));
    let target =
        targets.and_then(|list| list.split([' ', '\t', ',']).find(|word| word.starts_with("sm_")));
    Ok(vec![format!("-arch={}", target.context("the module has no .target")?)])
}

fn assemble(
    program: &Path,
    options: &[String],
    folder: &Path,
    cubin: &Path,
    runs: u32,
) -> Result<Build> {
    let mut build = Build { seconds: f64::MAX, ..Build::default() };
    let log_path = cubin.with_extension("log");
    for _ in 0..runs {
        let mut command = Command::new(program);
        command.args(options).arg("-v").arg(folder.join(MODULE)).arg("-o").arg(cubin);
        let child = command.stdout(Stdio::null()).stderr(File::create(&log_path)?).spawn();
        let used = child.with_context(|| format!("cannot run {}", program.display()))?.wait4()?;
        let log = String::from_utf8_lossy(&fs::read(&log_path)?).into_owned();
        if !used.status.success() {
            let complaint =
                log.lines().find(|line| line.contains("error") || line.contains("fatal"));
            let error = complaint.map_or(used.status.to_string(), str::to_owned);
            return Ok(Build { error: Some(error), ..Build::default() });
        }
        let seconds = (used.rusage.utime + used.rusage.stime).as_secs_f64();
        build.seconds = build.seconds.min(seconds.max(LEAST_SECONDS));
        build.peak_mib = used.rusage.maxrss as f64 / f64::from(1 << 20);
        build.registers = sum_before(&log, " registers,");
        build.spill_bytes = sum_before(&log, " bytes spill ");
    }
    match Cubin::read(&fs::read(cubin)?) {
        Ok(cubin) => {
            let is_padding = |word: u128| {
                Generation::REFERENCE.decode(word, 0).is_ok_and(|it| it.opcode == Opcode::NOP)
            };
            let words = cubin.kernels.iter().flat_map(|kernel| &kernel.code);
            build.instructions = words.filter(|&&word| !is_padding(word)).count() as u64;
        }
        Err(error) => build.error = Some(error.to_string()),
    }
    Ok(build)
}

/// The sum of the numbers that stand before `unit` in the text of `-v`.
fn sum_before(log: &str, unit: &str) -> u64 {
    let number = |(at, _)| log[..at].rsplit(' ').next()?.parse::<u64>().ok();
    log.match_indices(unit).filter_map(number).sum()
}

/// Our results must be the expected ones, or else ptxas's.
fn time(gpu: &mut Gpu, launch: &Path, [ptxas, ours]: &[Vec<u8>; 2]) -> Result<Case, Failure> {
    let times = gpu.race(&LaunchFile::load(launch)?.launch, &[ptxas, ours])?.times;
    Ok(Case { ptxas_us: Some(times[0].clone()?), us: Some(times[1].clone()?), ..Case::default() })
}
