//! The files that hold machine code.

mod annotations;
mod conventions;
mod cubin;
mod debug;
mod device_code;
pub mod fatbin;
mod format;
mod image;
mod lines;
mod notes;
mod read;
mod records;
mod references;
mod register_map;
mod release;
mod relocatable;
mod replace;
mod sections;
mod write;

pub use annotations::*;
pub use cubin::*;
pub use debug::{DebugInfo, DebugSection, Inlining, Line, SourceFile, SourcePlace, Unwinding};
pub use device_code::{DeviceCode, FindError, FoundCubin, find_cubins};
pub use lines::{FileLine, LineTables, SourceLine};
pub use read::ReadError;
pub use references::{Reference, ReferenceKind, handle_offset};
pub use register_map::{FunctionHomes, RegisterHome, RegisterType, register_map};
pub use release::{CudaRelease, UnknownRelease};
pub use replace::Misfit;
