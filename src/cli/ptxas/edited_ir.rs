//! `--edited-ir`: assembles kernels from the text of a stage.

use std::path::Path;

use crate::{Options, Report, cli::files, pipeline::EditedIr};

/// Adds the pass that puts the file's functions in, and gives their names.
pub fn add(path: &Path, options: &mut Options) -> Result<Vec<String>, String> {
    let name = path.display();
    let text = files::read_text(path).map_err(|error| format!("{name}: {error}"))?;
    let edited: EditedIr = text.parse().map_err(|error| format!("{name}, {error}"))?;
    let names = edited.names().map(String::from).collect();
    options.added_passes.push(edited.into_pass());
    // An edit can break what the passes rely on.
    options.verify = true;
    Ok(names)
}

/// Fails if a function of the file is not in the module, since its edits would be lost.
pub fn require_used(names: &[String], report: &Report) -> Result<(), String> {
    let is_used = |name: &&String| {
        report.functions.iter().any(|function| function.name == **name)
            || report.kernels.iter().flat_map(|kernel| &kernel.units).any(|unit| unit == *name)
    };
    let unused = names.iter().find(|name| !is_used(name));
    unused.map_or(Ok(()), |name| {
        Err(format!("The edited IR has a function '{name}', which the module lacks"))
    })
}
