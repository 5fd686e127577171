//! The `vectors` pass: load and store vectorization. It merges accesses to neighbouring words in a
//! block into one of two or four.
//!
//! A vector must be aligned, so this needs the low bits of the addresses to be known. Loads move up
//! to the first of them and stores down to the last, past nothing that could touch the same bytes.
//!
//! It also needs addresses as a base and a constant offset, as `simplify` leaves them. It leaves
//! 64- and 128-bit accesses, and generic and volatile ones as they were.

use rustc_hash::FxHashMap;
use warpsmith_isa::{Modifier, Opcode};

use super::{
    access::{Access, Origin},
    alignment::Alignments,
};
use crate::ir::{
    Block, Function, Inst, Instruction, Machine, Operand, Operands, Role, Source, Spaces,
};

/// The sizes of vectors in bytes, the best first.
const VECTORS: [(i32, Modifier); 2] = [(16, Modifier::_128), (8, Modifier::_64)];
/// The bytes of the narrowest and of the widest, and of the widest in a constant bank.
const MIN_BYTES: i32 = 8;
const MAX_BYTES: i32 = 16;
const MAX_CONSTANT_BYTES: i32 = 8;
/// How many stores are looked at together.
const MAX_STORES: usize = 64;
/// How many families may be open at once. Beyond that, the oldest is closed.
const MAX_FAMILIES: usize = 32;

/// What accesses must share to be merged. The operands are the descriptor and the guard.
type Kinship = (Machine, Origin, [Option<Operand>; 2]);

/// Accesses that could all take place at once.
struct Family {
    kinship: Kinship,
    /// The spaces that it reads or writes.
    spaces: Spaces,
    members: Vec<Member>,
}

#[derive(Clone, Copy)]
struct Member {
    access: Access,
    inst: Inst,
    /// Its place in its block.
    position: usize,
}

/// `given` has the alignments of the addresses that are not computed.
pub fn vectorize_accesses(function: &mut Function, given: &FxHashMap<Source, u32>) {
    let mut origins = FxHashMap::default();
    let has_relative =
        |access: Access| *origins.entry(access.origin).or_insert(access.offset) != access.offset;
    if !function.layout().filter_map(|(_, inst)| candidate(&function[inst])).any(has_relative) {
        return;
    }
    let alignments = Alignments::new(function, given);
    let mut merger = Merger { alignments, function, open: Vec::new(), slots: Vec::new() };
    merger.function.order.clone().into_iter().for_each(|block| merger.walk(block));
}

/// A generic access is left alone, as it may be to memory of any kind.
fn candidate(instruction: &Instruction) -> Option<Access> {
    Access::of(instruction)
        .filter(|access| matches!(access.bytes, 4 | 8) && access.origin.load != Opcode::LD)
}

struct Merger<'f> {
    function: &'f mut Function,
    alignments: Alignments<'f>,
    open: Vec<Family>,
    /// The current block's instructions, without those that have been merged away.
    slots: Vec<Option<Inst>>,
}

impl Merger<'_> {
    fn walk(&mut self, block: Block) {
        let insts = std::mem::take(&mut self.function[block].insts);
        self.slots.extend(insts.iter().copied().map(Some));
        for (position, inst) in insts.into_iter().enumerate() {
            let (instruction, facts) = (&self.function[inst], self.function[inst].facts());
            if facts.is_pure() {
                continue;
            }
            let found = candidate(instruction)
                .filter(|access| self.alignments.bytes(access.origin) >= MIN_BYTES)
                .map(|access| {
                    let descriptor =
                        Some(instruction.operands[0]).filter(|one| one.role == Role::Descriptor);
                    ((access.machine, access.origin, [descriptor, instruction.guard()]), access)
                });
            let is_disturbed = |family: &mut Family| match found {
                _ if facts.writes.contains(Spaces::ORDER) => true,
                Some((kinship, access)) if kinship == family.kinship => !family.admits(access),
                _ if family.members[0].access.is_store() => {
                    (facts.reads | facts.writes).intersects(family.spaces)
                }
                _ => facts.writes.intersects(family.spaces),
            };
            let closed: Vec<Family> = self.open.extract_if(.., is_disturbed).collect();
            closed.into_iter().for_each(|family| self.merge(family));
            if let Some((kinship, access)) = found {
                self.add(kinship, facts.reads | facts.writes, Member { access, inst, position });
            }
        }
        // The terminator counts as a write, so nothing is left open.
        self.function[block].insts = self.slots.drain(..).flatten().collect();
    }

    fn add(&mut self, kinship: Kinship, spaces: Spaces, member: Member) {
        match self.open.iter_mut().rfind(|family| family.kinship == kinship) {
            Some(family) => family.members.push(member),
            None => self.open.push(Family { kinship, spaces, members: vec![member] }),
        }
        if self.open.len() > MAX_FAMILIES {
            let oldest = self.open.remove(0);
            self.merge(oldest);
        }
    }

    fn merge(&mut self, Family { kinship: (_, origin, _), mut members, .. }: Family) {
        let limit = if origin.bank.is_some() { MAX_CONSTANT_BYTES } else { MAX_BYTES };
        let widest = self.alignments.bytes(origin).min(limit);
        members.sort_by_key(|member| member.access.offset);
        members.dedup_by_key(|member| member.access.offset);
        let mut rest = &members[..];
        while let [first, ..] = rest {
            let fits = |size: i32| size <= widest && first.access.offset % size == 0;
            let vector = (VECTORS.into_iter().filter(|vector| fits(vector.0)))
                .find_map(|(size, modifier)| Some((tiling(rest, size)?, modifier)));
            if let Some((parts, modifier)) = vector {
                self.join(parts, modifier);
            }
            rest = &rest[vector.map_or(1, |(parts, _)| parts.len())..];
        }
    }

    fn join(&mut self, parts: &[Member], size: Modifier) {
        let (function, Member { access, inst, .. }) = (&mut *self.function, parts[0]);
        let mut joined = function[inst].clone();
        let data: Operands =
            parts.iter().flat_map(|part| part.access.data(&function[part.inst])).copied().collect();
        joined.op = access.machine.with(size).into();
        joined.results =
            parts.iter().flat_map(|part| &function[part.inst].results).copied().collect();
        joined.operands.drain(access.address_length..joined.sources().len());
        joined.operands.insert_many(access.address_length, Operand::run(data));
        let positions = parts.iter().map(|part| part.position);
        positions.clone().for_each(|position| self.slots[position] = None);
        let place = if access.is_store() { positions.max() } else { positions.min() };
        self.slots[place.unwrap_or(0)] = Some(function.add_instruction(joined));
    }
}

impl Family {
    /// Stores change places, so they must not overlap.
    fn admits(&self, new: Access) -> bool {
        let is_disjoint =
            |old: &Member| old.access.end() <= new.offset || new.end() <= old.access.offset;
        !new.is_store() || self.members.len() < MAX_STORES && self.members.iter().all(is_disjoint)
    }
}

/// The first few members, if they are several and make up exactly `size` bytes.
fn tiling(members: &[Member], size: i32) -> Option<&[Member]> {
    let end = members[0].access.offset + size;
    let count = members.iter().take(4).position(|last| last.access.end() == end)? + 1;
    let is_gapless =
        members[..count].windows(2).all(|pair| pair[0].access.end() == pair[1].access.offset);
    (count > 1 && is_gapless).then(|| &members[..count])
}
