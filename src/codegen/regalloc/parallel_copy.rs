//! Sequentializes a parallel copy: turns copies that take effect at once into moves and swaps.

use warpsmith_isa::{Register, RegisterFile};

/// One of the copies that make up a parallel copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Copy {
    pub file: RegisterFile,
    pub from: u8,
    pub to: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyStep {
    Move { from: Register, to: Register },
    Swap(Register, Register),
}

/// Steps with the effect of `copies`, which have different destinations.
pub fn sequentialize(mut copies: Vec<Copy>) -> Vec<CopyStep> {
    let mut steps = Vec::with_capacity(copies.len());
    copies.dedup();
    while !copies.is_empty() {
        let is_read = |copy: &Copy| {
            copies.iter().any(|other| (other.file, other.from) == (copy.file, copy.to))
        };
        let free = copies.iter().position(|copy| !is_read(copy));
        let copy = copies.remove(free.unwrap_or(0));
        let [from, to] = [copy.from, copy.to].map(|index| Register::new(copy.file, index));
        if free.is_some() {
            steps.push(CopyStep::Move { from, to });
        } else {
            // Only cycles are left, and a swap makes one of them shorter.
            steps.push(CopyStep::Swap(from, to));
            let readers =
                copies.iter_mut().filter(|other| (other.file, other.from) == (copy.file, copy.to));
            readers.for_each(|other| other.from = copy.from);
        }
        copies.retain(|other| other.from != other.to && *other != copy);
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_mapping_of_four_registers_is_carried_out() {
        for mapping in 0..256_u32 {
            let sources = [0, 2, 4, 6].map(|shift| (mapping >> shift & 3) as u8);
            let copies = (0..).zip(sources).filter(|(to, from)| to != from);
            let copies = copies.map(|(to, from)| Copy { file: RegisterFile::General, from, to });
            let mut registers = [0, 1, 2, 3];
            for step in sequentialize(copies.collect()) {
                match step {
                    CopyStep::Move { from, to } => {
                        registers[to.index as usize] = registers[from.index as usize]
                    }
                    CopyStep::Swap(left, right) => {
                        registers.swap(left.index.into(), right.index.into())
                    }
                }
            }
            assert_eq!(registers, sources);
        }
    }
}
