//! The `warpsmith` command.

fn main() -> std::process::ExitCode {
    warpsmith::cli::main(std::env::args_os().collect())
}

/// All that the command needs of the C library's libm, for indicatif's estimates. Loading that
/// library would cost a small kernel a tenth of its time.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn pow(base: f64, exponent: f64) -> f64 {
    libm::pow(base, exponent)
}
