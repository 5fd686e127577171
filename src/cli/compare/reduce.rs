//! `warpsmith reduce`: finds the pass that makes a case differ, shrinks the case, and writes a report.

use std::{
    collections::BTreeSet,
    error::Error,
    fs,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use strum::VariantArray;
use warpsmith_cubin::Cubin;
use warpsmith_isa::Columns;
use warpsmith_runner::{ElementType, Execution, Failure, Launch, LaunchFile, Role, Store};

use super::{
    Builds,
    assemblers::{self, Build},
    judge::{Judge, Setup, Verdict},
};
use crate::{
    OptimizationLevel::{self, *},
    cli::{Outcome, parse_options},
    pipeline::Pass,
};

/// Find the pass that makes a case differ from ptxas, and shrink the case
#[derive(clap::Args)]
pub struct Reduce {
    /// A launch file that compare reports
    case: PathBuf,
    /// A new or empty folder for the report
    #[arg(short, long, value_name = "FOLDER", default_value = "reduced")]
    output: PathBuf,
    #[command(flatten)]
    setup: Setup,
}

struct Reducer<'a> {
    judge: Judge,
    assembler: &'a PathBuf,
    source: &'a str,
    /// Those of the case, and the user's.
    options: Vec<String>,
    kernels: &'a BTreeSet<&'a str>,
    floats: Vec<ElementType>,
    theirs: &'a Build,
}

/// The options under which the case still fails, with as few passes as possible.
struct Blame {
    level: OptimizationLevel,
    /// The optional passes without any one of which it is right, in their order.
    needed: Vec<Pass>,
    options: Vec<String>,
}

impl Reduce {
    pub fn run(self) -> Outcome {
        let (file, programs) = (LaunchFile::load(&self.case)?, self.setup.programs()?);
        let (source, options) = self.setup.module_of(&file)?;
        let kernels =
            BTreeSet::from_iter(file.launch.steps.iter().map(|step| step.kernel.as_str()));
        let builds = Builds::new(&self.setup, &programs, &file, &kernels);
        let mut reducer = Reducer {
            judge: self.setup.judge(),
            assembler: &programs[1],
            source: &source,
            options: [&options[..], &self.setup.options].concat(),
            kernels: &kernels,
            floats: builds.kernels.values().flat_map(|it| it.0.clone()).collect(),
            theirs: &builds.theirs?,
        };
        let verdict = reducer.verdict(&file.launch, &[])?.0;
        if !verdict.is_failure() {
            return Err(format!("there is nothing to reduce: {verdict}").into());
        }
        let output = self.output.display();
        let mut store = Store::create(&self.output)
            .map_err(|error| format!("cannot write into {output}: {error}"))?;
        writeln!(io::stdout(), "{}: {verdict}", self.case.display())?;

        let blame = reducer.blame(&file.launch)?;
        writeln!(io::stdout(), "{blame}")?;
        let mut launch = reducer.shrink(file.launch.clone(), &blame.options)?;
        let (verdict, reference) = reducer.verdict(&launch, &blame.options)?;
        let shrunk = describe_shrinking(&file.launch, &launch);
        writeln!(io::stdout(), "{shrunk}")?;

        if let Some(reference) = reference {
            expect(&mut launch, reference);
        }
        store.add("case", &launch, &source, &options)?;
        let ours = reducer.assemble(&blame.options);
        for (name, build) in [("ptxas", Some(reducer.theirs)), ("warpsmith", ours.as_ref().ok())] {
            if let Some(Build { cubin, .. }) = build {
                fs::write(self.output.join(format!("{name}.cubin")), cubin)?;
                let mut listing = fs::File::create(self.output.join(format!("{name}.sass")))
                    .map(io::BufWriter::new)?;
                warpsmith_analysis::write_listing(
                    &mut listing,
                    &Cubin::read(cubin)?,
                    Columns::default(),
                )?;
                listing.flush()?;
            }
        }
        let own = String::from_iter(
            self.setup.options.iter().chain(&blame.options).map(|it| format!(" --option={it}")),
        );
        let mut report = format!(
            "# A kernel that differs from ptxas\n\n{verdict}\n\n{blame}\n\n{shrunk}\n\n\
             `case.toml` expects what ptxas's code gives. The two cubins and their listings are beside it.\n\
             `data/` has the PTX, and the program's own data.\n\n```\nwarpsmith compare case.toml{own}\n```\n"
        );
        for program in &programs {
            let version = std::process::Command::new(program).arg("--version").output()?.stdout;
            report += &format!("\n```\n{}```\n", String::from_utf8_lossy(&version));
        }
        fs::write(self.output.join("README.md"), report)?;
        writeln!(
            io::stdout(),
            "The report is in {output}. It holds the program's own PTX and data."
        )?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Has the launch expect these outputs.
fn expect(launch: &mut Launch, mut reference: Execution) {
    for buffer in &mut launch.buffers {
        if let Role::Output { expected, .. } = &mut buffer.role {
            *expected = reference.outputs.remove(&buffer.name).map(|bytes| bytes.into_vec());
        }
    }
}

impl Reducer<'_> {
    fn assemble(&self, more: &[String]) -> Result<Build, String> {
        assemblers::assemble(
            self.assembler,
            self.source,
            &[&self.options[..], more].concat(),
            self.kernels,
        )
    }

    fn verdict(
        &mut self,
        launch: &Launch,
        more: &[String],
    ) -> Result<(Verdict, Option<Execution>), Failure> {
        match self.assemble(more) {
            Ok(ours) => self.judge.compare(launch, [&self.theirs.cubin, &ours.cubin], &self.floats),
            Err(reason) => Ok((Verdict::Fails { reason }, None)),
        }
    }

    fn blame(&mut self, launch: &Launch) -> Result<Blame, Box<dyn Error>> {
        let given = parse_options(&self.options)?;
        // ptxas fuses multiplications at every level but the lowest. Doing without that changes the
        // last bits of right results, which would hide what is looked for.
        let contracts = given.level > O0 && given.fuse_multiply_add && !self.floats.is_empty();
        let option = |level: OptimizationLevel| format!("-{level:?}");
        let mut level = given.level;
        for lower in
            [O0, O1, O2].into_iter().filter(|&it| it < given.level && (it > O0 || !contracts))
        {
            if self.verdict(launch, &[option(lower)])?.0.is_failure() {
                level = lower;
                break;
            }
        }
        let mut blame = Blame { level, needed: Vec::new(), options: vec![option(level)] };
        let (mut current, at_level) = (
            self.assemble(&blame.options).ok().map(|it| it.cubin),
            crate::Options { level, ..given },
        );
        let is_candidate = |pass: &&Pass| pass.row().level.is_some() && at_level.enables(**pass);
        let is_shaping_floats = |pass: &&Pass| {
            contracts
                && [Pass::Contract, Pass::Simplify, Pass::DeadCode, Pass::Branches, Pass::Inline]
                    .contains(pass)
        };
        // The later a pass, the likelier that it only passes a fault on, so those go first.
        for &pass in
            Pass::VARIANTS.iter().rev().filter(is_candidate).filter(|it| !is_shaping_floats(it))
        {
            blame.options.push(format!("--disable-pass={}", pass.name()));
            let cubin = self.assemble(&blame.options).ok().map(|it| it.cubin);
            if cubin == current || self.verdict(launch, &blame.options)?.0.is_failure() {
                current = cubin;
            } else {
                blame.options.pop();
                blame.needed.insert(0, pass);
            }
        }
        // Those are not left out for good, but one of them is to blame if the case is right without it.
        for &pass in Pass::VARIANTS.iter().rev().filter(is_candidate).filter(is_shaping_floats) {
            let options =
                [&blame.options[..], &[format!("--disable-pass={}", pass.name())]].concat();
            if !self.verdict(launch, &options)?.0.is_failure() {
                blame.needed.push(pass);
            }
        }
        blame.needed.sort_by_key(|&pass| pass as usize);
        Ok(blame)
    }

    /// Halves the grid, and clears buffers, for as long as the case fails and ptxas's code does not.
    fn shrink(&mut self, mut launch: Launch, options: &[String]) -> Result<Launch, Failure> {
        let Ok(ours) = self.assemble(options) else { return Ok(launch) };
        let mut adopt = |launch: &mut Launch, smaller: Launch| {
            let fails = self
                .judge
                .compare(&smaller, [&self.theirs.cubin, &ours.cubin], &self.floats)?
                .0
                .is_failure();
            if fails {
                *launch = smaller;
            }
            Ok::<_, Failure>(fails)
        };
        for (step, axis) in
            (0..launch.steps.len()).flat_map(|step| [2, 1, 0].map(|axis| (step, axis)))
        {
            while launch.steps[step].grid[axis] > 1 {
                let mut smaller = launch.clone();
                smaller.steps[step].grid[axis] = launch.steps[step].grid[axis].div_ceil(2);
                if !adopt(&mut launch, smaller)? {
                    break;
                }
            }
        }
        for index in 0..launch.buffers.len() {
            // All of a buffer's contents are cleared if they can be, and otherwise ever more of their end.
            let mut kept = 0;
            while let Some(last) = launch.buffers[index].pattern.iter().rposition(|&byte| byte != 0)
            {
                let mut smaller = launch.clone();
                smaller.buffers[index].pattern[kept..].fill(0);
                let is_adopted = adopt(&mut launch, smaller)?;
                let length = if is_adopted { kept } else { last };
                if !is_adopted && kept > 0 || length < MIN_KEPT_BYTES {
                    break;
                }
                kept = (length / 2).next_multiple_of(size_of::<u64>());
            }
        }
        Ok(launch)
    }
}

/// Contents that are shorter than this are kept whole, or not at all.
const MIN_KEPT_BYTES: usize = 256;

impl std::fmt::Display for Blame {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "It fails from -{:?} on. ", self.level)?;
        let Some((last, earlier)) = self.needed.split_last() else {
            return write!(out, "No optional pass is at fault: it fails without any one of them.");
        };
        write!(out, "The pass at fault is `{}`: the case is right without it.", last.name())?;
        if !earlier.is_empty() {
            let names = Vec::from_iter(earlier.iter().map(|pass| format!("`{}`", pass.name())));
            write!(
                out,
                " It is also right without {}, which run before and may be the cause.",
                names.join(" or ")
            )?;
        }
        Ok(())
    }
}

fn describe_shrinking(before: &Launch, after: &Launch) -> String {
    let [(old_grid, old_bytes), (grid, bytes)] = [before, after].map(|launch| {
        let contents = launch.buffers.iter().flat_map(|buffer| &buffer.pattern);
        (launch.first().grid, contents.filter(|&&byte| byte != 0).count())
    });
    format!(
        "The grid went from {old_grid:?} to {grid:?}, and the bytes of data that are not zero from {old_bytes} to {bytes}."
    )
}
