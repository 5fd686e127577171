//! How much input the front end takes. docs/guide/support.md lists these for users.

/// The longest source text, in bytes. Spans are 32 bits wide.
pub const MAX_SOURCE_BYTES: usize = 1 << 31;
/// The longest name or mnemonic, in bytes.
pub const MAX_NAME_BYTES: usize = 1 << 20;
/// How deep braces, brackets and parentheses may nest, all kinds together.
pub const MAX_NESTING: usize = 1000;
/// The most dimensions of an array.
pub const MAX_DIMENSIONS: usize = 32;
/// The most variables in memory that one `name<N>` declares. Registers have 32 bits for `N`.
pub const MAX_NUMBERED_VARIABLES: u64 = 256;
/// The strictest alignment of a variable, in bytes.
pub const MAX_ALIGNMENT: u64 = 1 << 23;
/// The largest variable in global memory that has no initializer, in bytes.
pub const MAX_GLOBAL_BYTES: u64 = 1 << 40;
/// The most bytes of initialized variables in one module.
pub const MAX_INITIALIZED_BYTES: u64 = 1 << 29;
/// The largest variable in any other state space, in bytes. Kernels meet tighter limits later.
pub const MAX_VARIABLE_BYTES: u64 = 1 << 24;
/// The most bytes of `.const` variables in one module.
pub const MAX_CONSTANT_BYTES: u64 = 0x10000;
/// The most bytes of parameters of one kernel.
pub const MAX_PARAMETER_BYTES: u64 = 0x7ffc;
/// The same before PTX 8.1.
pub const MAX_LEGACY_PARAMETER_BYTES: u64 = 0x1100;
/// How many errors, and how many warnings, are reported.
pub const MAX_DIAGNOSTICS: usize = 100;
/// The most characters of the source that a message quotes in one place.
const MAX_EXCERPT: usize = 200;

/// `text` as a message may quote it: short, and on one printable line.
pub(super) fn excerpt(text: &str) -> String {
    let printable = |letter: char| if letter.is_control() { '?' } else { letter };
    let start: String = text.chars().take(MAX_EXCERPT).map(printable).collect();
    if text.chars().nth(MAX_EXCERPT).is_some() { start + "..." } else { start }
}
