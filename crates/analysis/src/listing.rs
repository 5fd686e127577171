//! A cubin's code, laid out as `nvdisasm --print-code` does.

use std::io::{self, Write};

use warpsmith_cubin::Cubin;
use warpsmith_isa::{Columns, DecodeError, Disassembly};

/// Lists every kernel. Words that are no known instruction are listed too, and the first is returned.
pub fn write_listing(
    output: &mut impl Write,
    cubin: &Cubin,
    columns: Columns,
) -> io::Result<Option<DecodeError>> {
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
        writeln!(output, "\t.section\t.text.{name},\"ax\",@progbits\n.text.{name}:")?;
        write!(output, "{}", code.listing(columns))?;
    }
    Ok(unknown)
}
