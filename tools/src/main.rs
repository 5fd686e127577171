//! Tools for developing warpsmith.

mod benchmark;
mod calibrate;
mod conformance;
mod fuzz;
mod goldens;
mod hazards;
mod litmus;
#[cfg(test)]
#[path = "../../tests/common/outside.rs"]
mod outside;
mod probe;

use clap::Parser;

#[derive(Parser)]
#[command(about)]
enum Tool {
    Benchmark(benchmark::Arguments),
    Calibrate(calibrate::Arguments),
    Conformance(conformance::Arguments),
    Fuzz(fuzz::Arguments),
    Litmus(litmus::Arguments),
    Matrices(conformance::matrices::Arguments),
    /// Print the least gaps that ptxas leaves between classes of instruction
    MineLatencies(hazards::mine::Arguments),
    /// Measure how many damaged copies of ptxas's code the hazard checker flags
    Mutate(hazards::mutate::Arguments),
    Goldens(goldens::Arguments),
    Probe(probe::Arguments),
}

fn main() -> anyhow::Result<()> {
    match Tool::parse() {
        Tool::Benchmark(arguments) => arguments.run(),
        Tool::Calibrate(arguments) => arguments.run(),
        Tool::Conformance(arguments) => conformance::run(arguments),
        Tool::Fuzz(arguments) => fuzz::run(arguments),
        Tool::Litmus(arguments) => arguments.run(),
        Tool::Matrices(arguments) => arguments.run(),
        Tool::MineLatencies(arguments) => arguments.run(),
        Tool::Mutate(arguments) => arguments.run(),
        Tool::Goldens(arguments) => goldens::run(arguments),
        Tool::Probe(arguments) => probe::run(arguments),
    }
}
