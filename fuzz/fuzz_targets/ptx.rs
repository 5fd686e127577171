//! Any text assembles, or gets errors that lie within it and blame it.
#![no_main]

use warpsmith::{Architecture, Diagnostics, Options, assemble};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    if let Err(Diagnostics(errors)) = assemble(&text, &Options::new(Architecture::SM_90A)) {
        assert!(!errors.is_empty());
        for error in errors {
            assert!(!error.message.starts_with("Internal error"), "{}", error.message);
            assert!(error.span.is_none_or(|span| span.end as usize <= text.len()));
        }
    }
});
