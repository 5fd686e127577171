//! Any text is read as a listing or refused, by `diff`'s reader and by `asm`'s.
#![no_main]

use warpsmith::asm::{self, Controls};
use warpsmith_isa::listing;

libfuzzer_sys::fuzz_target!(|text: &str| {
    for function in listing::read(text).unwrap_or_default().functions {
        function.instructions.iter().for_each(|listed| drop(function.disagreement(listed)));
    }
    _ = asm::assemble(text, Controls::Recomputed);
});
