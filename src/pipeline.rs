//! Every pass, in order.

use crate::{Assembled, Diagnostic, Diagnostics, Options, Severity};

/// Assembles one PTX module into a cubin.
pub fn assemble(ptx: &str, options: &Options) -> Result<Assembled, Diagnostics> {
    let message = format!(
        "Cannot generate '{}' code for {} bytes of PTX yet",
        options.architecture,
        ptx.len()
    );
    Err(Diagnostic::new(Severity::Fatal, None, message).into())
}
