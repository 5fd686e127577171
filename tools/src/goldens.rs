//! Refreshes sass-golden/ with the listings of ptxas's code for ptx-tests/, and with nvdisasm's
//! text for samples of every form.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

/// Rewrite the golden listings, with ptxas, cuobjdump and nvdisasm from PATH
#[derive(clap::Args)]
pub struct Arguments {
    /// The folder of cases
    #[arg(long, default_value = "ptx-tests")]
    cases: PathBuf,
    /// Where the listings go
    #[arg(long, default_value = "sass-golden")]
    output: PathBuf,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments { cases, output } = arguments;
    let listings = output.join("ptxas");
    fs::create_dir_all(&listings)?;
    fs::write(output.join("forms.sass"), crate::probe::list_samples()?)?;
    let cubin = tempfile::NamedTempFile::new()?;
    let mut count = 0;
    for entry in fs::read_dir(&cases).with_context(|| cases.display().to_string())? {
        let entry = entry?;
        let module = entry.path().join("kernel.ptx");
        if module.exists() {
            let options = options(&entry.path())?;
            let mut ptxas = Command::new("ptxas");
            let run = ptxas.args(options).arg(&module).arg("-o").arg(cubin.path()).output();
            if !run.context("cannot run ptxas")?.status.success() {
                println!("ptxas refuses {}", module.display());
                continue;
            }
            let listing = stdout_of(
                Command::new("cuobjdump").args(["-sass", "-res-usage"]).arg(cubin.path()),
            )?;
            fs::write(listings.join(entry.file_name()).with_added_extension("sass"), listing)?;
            count += 1;
        }
    }
    println!("wrote {count} listings to {}", listings.display());
    Ok(())
}

/// The assembler's options in the case's launch file.
fn options(case: &Path) -> Result<Vec<String>> {
    let launch = case.join("check.toml");
    if !launch.exists() {
        return Ok(vec!["-arch=sm_90a".into()]);
    }
    let mut launch: toml::Table = fs::read_to_string(launch)?.parse()?;
    Ok(launch.remove("options").map(toml::Value::try_into).transpose()?.unwrap_or_default())
}

fn stdout_of(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}
