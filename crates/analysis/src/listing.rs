//! A cubin's code, laid out as `nvdisasm --print-code` does.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::Path,
};

use warpsmith_cubin::{Cubin, Kernel, LineTables};
use warpsmith_hints::readable;
use warpsmith_isa::{Columns, DecodeError, Disassembly, INSTRUCTION_SIZE, Remarks};

use crate::{hazard, live_registers};

/// What a listing for people has besides the code.
#[derive(Clone, Copy)]
pub struct Margins<'a> {
    pub lines: &'a LineTables,
    pub read_source: &'a dyn Fn(&Path) -> Option<String>,
    pub shows_live: bool,
}

/// Lists every kernel. Words that are no known instruction are listed too, and the first is returned.
pub fn write_listing(
    output: &mut impl Write,
    cubin: &Cubin,
    columns: Columns,
) -> io::Result<Option<DecodeError>> {
    write_annotated_listing(output, cubin, columns, None)
}

/// The same. With margins, a C++ kernel's name is also demangled.
pub fn write_annotated_listing(
    output: &mut impl Write,
    cubin: &Cubin,
    columns: Columns,
    margins: Option<Margins>,
) -> io::Result<Option<DecodeError>> {
    let mut sources = Sources::new();
    writeln!(output, "\t.target\t{}", cubin.architecture)?;
    let (mut next_label, mut unknown) = (0, None);
    for kernel in &cubin.kernels {
        let name = &kernel.name;
        let callees = kernel.functions.iter().map(|callee| (callee.offset, callee.name.clone()));
        let code = Disassembly::new(
            kernel.generation,
            &kernel.code,
            callees.chain([(0, name.clone())]),
            &mut next_label,
        );
        unknown =
            unknown.or_else(|| code.instructions().find_map(|(_, it)| it.as_ref().err().copied()));
        writeln!(output, "\n//--------------------- .text.{name:19} --------------------------")?;
        if let Some(plain) = margins.map(|_| readable(name)).filter(|it| it != name) {
            writeln!(output, "// {plain}")?;
        }
        writeln!(output, "\t.section\t.text.{name},\"ax\",@progbits\n.text.{name}:")?;
        let remarks = margins.map(|it| it.remarks(kernel, &mut sources)).unwrap_or_default();
        write!(output, "{}", code.remarked_listing(columns, &remarks))?;
    }
    Ok(unknown)
}

/// The lines of the files that have been read.
type Sources = BTreeMap<String, Vec<String>>;

impl Margins<'_> {
    fn remarks(&self, kernel: &Kernel, sources: &mut Sources) -> Vec<Remarks> {
        let code = self.shows_live.then(|| hazard::instructions(kernel).ok()).flatten();
        let live = code.map(|code| live_registers(kernel, &code)).unwrap_or_default();
        let mut previous = None;
        let remarks = (0..kernel.code.len()).map(|index| {
            let line = self.line(&kernel.name, index as u32 * INSTRUCTION_SIZE, sources);
            Remarks {
                above: (std::mem::replace(&mut previous, line.clone()) != line)
                    .then_some(line)
                    .flatten(),
                beside: live.get(index).map(|count| format!("{count:3} live")),
            }
        });
        remarks.collect()
    }

    fn line(&self, function: &str, address: u32, sources: &mut Sources) -> Option<String> {
        let (place, text) = match self.lines.source(function, address) {
            Some(source) => {
                let lines = sources.entry(source.place.file.to_string()).or_insert_with_key(|it| {
                    let text = (self.read_source)(Path::new(it)).unwrap_or_default();
                    text.lines().map(String::from).collect()
                });
                let call = source.inlined_at.iter().map(|call| format!(", inlined at {call}"));
                let text = lines.get(source.place.line as usize - 1).map_or("", String::as_str);
                (source.place.to_string() + &String::from_iter(call), text)
            }
            None => {
                let (line, text) = self.lines.ptx(function, address)?;
                (format!("PTX line {line}"), text)
            }
        };
        Some(format!("{place}  {}", text.trim()).trim_end().replace(char::is_control, " "))
    }
}
