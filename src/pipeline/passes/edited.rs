//! Puts functions that were printed at a stage and then edited back into the pipeline.
//!
//! The text of a function has neither its parameters nor its memory, so it is assembled along with
//! the PTX that it came from, and takes the place of what that has become at the same stage.

use super::{AddedPass, Pass, Position};
use crate::{
    ir::{Function, ParseError},
    pipeline::Snapshot,
};

/// The functions of a text as `--emit` writes it: each follows a line `// NAME, STAGE`.
pub struct EditedIr {
    stage: Snapshot,
    functions: Vec<(String, Function)>,
}

impl std::str::FromStr for EditedIr {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let lines = Vec::from_iter(text.trim_start_matches('\u{feff}').lines());
        let heading = |(index, line): (usize, &&str)| {
            let (name, stage) = line.trim().strip_prefix("// ")?.split_once(", ")?;
            Some((index, name.to_owned(), stage.parse::<Snapshot>().ok()?))
        };
        let headings = Vec::from_iter(lines.iter().enumerate().filter_map(heading));
        let refuse =
            |index: usize, message: &str| ParseError { line: index + 1, message: message.into() };
        let &(first, _, stage) =
            headings.first().ok_or_else(|| refuse(0, "a heading `// NAME, STAGE` is missing"))?;
        if stage > Snapshot::Selected {
            return Err(refuse(
                first,
                "only lowered, optimized and selected functions can be assembled",
            ));
        }
        let ends = headings.iter().skip(1).map(|it| it.0).chain([lines.len()]);
        let functions = headings.iter().zip(ends).map(|((start, name, own_stage), end)| {
            if *own_stage != stage {
                return Err(refuse(*start, "the functions are of different stages"));
            }
            let function = lines[*start..end].join("\n").parse();
            Ok((
                name.clone(),
                function.map_err(|it: ParseError| ParseError { line: it.line + start, ..it })?,
            ))
        });
        Ok(Self { stage, functions: functions.collect::<Result<_, _>>()? })
    }
}

impl EditedIr {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.functions.iter().map(|function| function.0.as_str())
    }

    /// The pass that puts them in. A function that the text lacks stays as it is.
    pub fn into_pass(self) -> AddedPass {
        let position = match self.stage {
            Snapshot::Lowered => Position::After(Pass::Lower.name()),
            Snapshot::Optimized => Position::Before(Pass::Split.name()),
            _ => Position::Before(Pass::Schedule.name()),
        };
        AddedPass::fallible("edited-ir", position, move |function, name| {
            self.replace(function, name)
        })
    }

    fn replace(&self, function: &mut Function, name: &str) -> Result<(), String> {
        let namesakes =
            Vec::from_iter(self.functions.iter().filter(|it| it.0 == name).map(|it| &it.1));
        let text = function.to_string();
        if namesakes.is_empty() || namesakes.iter().any(|it| it.to_string() == text) {
            return Ok(());
        }
        // Each kernel has its own copy of a callee, with its own addresses.
        let ([edited], true) = (&namesakes[..], function.is_kernel()) else {
            return Err(format!("'{name}' has been edited, but only a kernel can be, and once"));
        };
        if edited.calls.callees.len() > function.calls.callees.len() {
            return Err(format!("'{name}' calls a function that it does not call in the PTX"));
        }
        let calls = std::mem::take(&mut function.calls);
        *function = (*edited).clone();
        function.calls = calls;
        Ok(())
    }
}
