//! Tools for developing warpsmith.

mod probe;

use clap::Parser;

#[derive(Parser)]
#[command(about)]
enum Tool {
    Probe(probe::Arguments),
}

fn main() -> anyhow::Result<()> {
    match Tool::parse() {
        Tool::Probe(arguments) => probe::run(arguments),
    }
}
