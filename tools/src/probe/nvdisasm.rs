//! Asks nvdisasm about raw words.

use std::{collections::HashSet, process::Command};

use anyhow::{Context, Result, ensure};
use warpsmith::Architecture;
use warpsmith_isa::{INSTRUCTION_SIZE, listing};

/// For each word, the address that it was given and its text, unless nvdisasm refuses it.
pub fn disassemble(words: &[u128], arch: Architecture) -> Result<Vec<Option<(u32, String)>>> {
    let file = tempfile::NamedTempFile::new()?;
    let mut remaining: Vec<usize> = (0..words.len()).collect();
    let mut printed = vec![None; words.len()];
    // One illegal word silences all the output, so drop those that it names and ask again.
    while !remaining.is_empty() {
        let bytes: Vec<u8> = remaining.iter().flat_map(|&i| words[i].to_le_bytes()).collect();
        std::fs::write(&file, bytes)?;
        let output = Command::new("nvdisasm")
            .args([
                "--binary",
                &arch.to_string().replace("sm_", "SM"),
                "--no-dataflow",
                "--print-instruction-encoding",
            ])
            .arg(file.path())
            .output()
            .context("cannot run nvdisasm")?;
        let errors = String::from_utf8_lossy(&output.stderr);
        let refused: HashSet<u32> = errors.lines().filter_map(refused_address).collect();
        if refused.is_empty() {
            ensure!(output.status.success(), "nvdisasm failed: {errors}");
            let text = String::from_utf8(output.stdout)?;
            for listed in
                listing::read(&text)?.functions.iter().flat_map(|function| &function.instructions)
            {
                let index = remaining[(listed.address / INSTRUCTION_SIZE) as usize];
                printed[index] = Some((listed.address, listed.text.to_owned()));
            }
            break;
        }
        let mut addresses = (0..).step_by(INSTRUCTION_SIZE as usize);
        remaining.retain(|_| addresses.next().is_some_and(|address| !refused.contains(&address)));
    }
    Ok(printed)
}

fn refused_address(message: &str) -> Option<u32> {
    u32::from_str_radix(message.split_once("at address 0x")?.1.get(..8)?, 16).ok()
}
