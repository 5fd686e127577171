//! Most functions have so few predicates that each can keep one register from its definition to its
//! last use. Finding those takes a tenth of regalloc2's time.

use regalloc2::{
    Block, Function, Inst, OperandConstraint, OperandKind, PReg, PRegSet, RegClass, VReg,
};
use warpsmith_isa::RegisterFile;

/// The instructions, in the order of the layout, between which a predicate may be live.
#[derive(Clone, Copy)]
struct Interval {
    register: VReg,
    start: Inst,
    end: Inst,
}

/// A register for each virtual one, unless some predicate would have to move.
pub fn allocate(view: &impl Function) -> Option<Vec<PReg>> {
    let intervals = intervals(view)?;
    let back_edges = back_edges(view)?;
    let mut registers = vec![PReg::invalid(); view.num_vregs()];
    let mut free_from = [[Inst::new(0); RegisterFile::Predicate.capacity() as usize]; 2];
    for Interval { register, start, mut end } in intervals {
        // What enters a loop and is read there stays live all through it.
        let later = &back_edges[back_edges.partition_point(|&(head, _)| head <= start)..];
        for &(head, tail) in later {
            if head > end {
                break;
            }
            end = end.max(tail);
        }
        // The register that has been free for longest leaves the scheduler the most freedom.
        let file = &mut free_from[usize::from(register.class() != RegClass::Int)];
        let (index, free) = file.iter_mut().enumerate().min_by_key(|(_, free)| **free)?;
        if *free > start {
            return None;
        }
        *free = end.max(start.next());
        registers[register.vreg()] = PReg::new(index, register.class());
    }
    Some(registers)
}

/// From each definition to its last use, in the order of the definitions. There are none if a
/// register is prescribed or overwritten by a call.
fn intervals(view: &impl Function) -> Option<Vec<Interval>> {
    let mut intervals = Vec::<Interval>::with_capacity(view.num_vregs());
    let mut places = vec![None; view.num_vregs()];
    for inst in (0..view.num_insts()).map(Inst::new) {
        if view.inst_clobbers(inst) != PRegSet::empty() {
            return None;
        }
        for operand in view.inst_operands(inst) {
            let register = operand.vreg();
            match (operand.constraint(), operand.kind()) {
                (OperandConstraint::Reg, OperandKind::Def) => {
                    places[register.vreg()] = Some(intervals.len());
                    intervals.push(Interval { register, start: inst, end: inst });
                }
                (OperandConstraint::Reg, OperandKind::Use) => {
                    intervals[places[register.vreg()]?].end = inst;
                }
                _ => return None,
            }
        }
    }
    Some(intervals)
}

/// Where each edge that goes back in the layout arrives and leaves, in the order of the arrivals.
/// There are none if a predicate has a phi, or if a block might precede one that dominates it.
fn back_edges(view: &impl Function) -> Option<Vec<(Inst, Inst)>> {
    let mut edges = Vec::new();
    for block in (0..view.num_blocks()).map(Block::new) {
        let predecessors = view.block_preds(block);
        let follows = block == view.entry_block() || predecessors.iter().any(|&from| from < block);
        if !follows || !view.block_params(block).is_empty() {
            return None;
        }
        let later = predecessors.iter().filter(|&&from| from >= block);
        let head = view.block_insns(block).first();
        edges.extend(later.map(|&from| (head, view.block_insns(from).last())));
    }
    Some(edges)
}
