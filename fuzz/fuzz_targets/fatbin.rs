//! Any PTX that comes out of a fatbin survives being written into another.
#![no_main]

use warpsmith_cubin::fatbin::{self, Kind};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for image in fatbin::images(bytes).unwrap_or_default() {
        if let (Ok(contents), Kind::Ptx) = (image.contents(), image.kind) {
            let again = fatbin::write(&[image]);
            assert_eq!(fatbin::images(&again).unwrap()[0].contents().unwrap(), contents);
        }
    }
});
