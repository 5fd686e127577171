//! Any cubin that is read can be listed and checked for hazards.
#![no_main]

use warpsmith_analysis::hazard;
use warpsmith_cubin::find_cubins;
use warpsmith_isa::Columns;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for found in find_cubins(bytes, None).unwrap_or_default() {
        let columns = Columns { encoding: true, control: true };
        warpsmith_analysis::write_listing(&mut Vec::new(), &found.cubin, columns).unwrap();
        for kernel in &found.cubin.kernels {
            if let Ok(code) = hazard::instructions(kernel) {
                hazard::check(kernel, &code);
            }
        }
    }
});
