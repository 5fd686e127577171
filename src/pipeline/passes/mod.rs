//! The passes: [`table`] says what each is, [`order`] when it runs, and [`retry`] what is done
//! again when a function does not fit its registers.

mod added;
mod alone;
mod compilation;
mod context;
mod edited;
mod glue;
mod order;
mod retry;
mod table;

pub use added::{AddedPass, Position};
pub use alone::{run_pass, run_passes};
pub use compilation::{Compilation, Failure, Log};
pub use context::Context;
pub use edited::EditedIr;
pub use table::Pass;
