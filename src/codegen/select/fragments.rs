//! The `fragments` pass: copies once a fragment that several `mma`s of a block read, and that was
//! loaded in another order. Otherwise the allocator would copy its words into a run for each.
//!
//! It needs selected code, whose runs list their words. It leaves those `mma`s reading the copy.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use warpsmith_isa::Opcode;

use crate::ir::{Block, Build, Function, Instruction, Operand, Value};

type Words = SmallVec<[Value; 4]>;

pub fn share_fragments(function: &mut Function) {
    let mut readers = FxHashMap::<(Block, Words), u32>::default();
    for (block, inst) in function.layout() {
        for (_, words) in misplaced_factors(function, &function[inst]) {
            *readers.entry((block, words)).or_default() += 1;
        }
    }
    readers.retain(|_, count| *count > 1);
    if readers.is_empty() {
        return;
    }
    let mut copies = FxHashMap::<(Block, Words), SmallVec<[Operand; 4]>>::default();
    function.rewrite(|builder, inst| {
        for (start, words) in misplaced_factors(builder.function, &builder.function[inst]) {
            let key = (builder.block, words);
            if !readers.contains_key(&key) {
                continue;
            }
            let copy = copies.entry(key).or_insert_with_key(|(_, words)| {
                let copy =
                    |&word| builder.word(Opcode::MOV, &[], &[builder.function.operand(word)]);
                words.iter().map(copy).collect()
            });
            let operands = builder.function[inst].operands[start..].iter_mut();
            operands.zip(copy).for_each(|(operand, word)| operand.source = word.source);
        }
        builder.keep(inst);
    });
}

/// The position and the words of each factor that cannot be read where it was loaded.
fn misplaced_factors(function: &Function, mma: &Instruction) -> SmallVec<[(usize, Words); 2]> {
    let (mut found, mut start) = (SmallVec::new(), 0);
    let factors =
        if mma.machine().is_some_and(|it| it.class().is_mma_in_registers()) { 2 } else { 0 };
    for run in mma.runs().take(factors) {
        let words: Option<Words> = run.iter().map(|word| word.value()).collect();
        found.extend(words.filter(|words| !is_in_place(function, words)).map(|it| (start, it)));
        start += run.len();
    }
    found
}

/// Whether each word has the neighbours that its definition gives it.
fn is_in_place(function: &Function, words: &[Value]) -> bool {
    words.iter().enumerate().all(|(place, &word)| {
        let results = &function[function[word].definition.unwrap()].results;
        let count =
            results.iter().filter(|&&result| function[result].ty == function[word].ty).count();
        let size = count.min(words.len());
        results.chunks(size).any(|piece| words.chunks(size).nth(place / size) == Some(piece))
    })
}
