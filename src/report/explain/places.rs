//! From a span to what the user knows: lines, register names, labels and the source's own lines.

use std::fmt::{self, Display, Formatter};

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::{
    Span,
    ptx::{self, Body, FunctionId, LabelId, Opcode, Operand, Statement},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub ptx_line: usize,
    /// Where `.loc` says that the line was compiled from.
    pub source: Option<SourceLine>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct SourceLine {
    pub file: String,
    pub line: u32,
}

/// A loop of the PTX: a label, and the last branch back to it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct LoopPlace {
    pub first_line: usize,
    pub last_line: usize,
    pub label: String,
    pub source: Option<SourceLine>,
}

impl Display for SourceLine {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let name = self.file.rsplit(['/', '\\']).next().unwrap_or_default();
        write!(out, "{}:{}", name.escape_debug(), self.line)
    }
}

impl Display for Place {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "line {}", self.ptx_line)?;
        self.source.iter().try_for_each(|source| write!(out, " ({source})"))
    }
}

impl Display for LoopPlace {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "loop {} (lines {}-{}", self.label, self.first_line, self.last_line)?;
        self.source.iter().try_for_each(|source| write!(out, ", {source}"))?;
        out.write_str(")")
    }
}

#[derive(Clone, Copy)]
struct Entry<'a> {
    owner: FunctionId,
    body: &'a Body<'a>,
    instruction: &'a ptx::Instruction,
    /// The innermost loop around it, as an index into [`Places::loops`].
    innermost: Option<usize>,
}

pub struct Places<'a> {
    /// The offset of each line's end.
    line_ends: Vec<usize>,
    entries: FxHashMap<Span, Entry<'a>>,
    /// The label, the first instruction and the branch back.
    loops: Vec<(&'a str, Span, Span)>,
    files: FxHashMap<u32, &'a str>,
}

impl<'a> Places<'a> {
    pub fn new(text: &str, module: &'a ptx::Module<'a>) -> Self {
        let mut places = Self {
            line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect(),
            entries: FxHashMap::default(),
            loops: Vec::new(),
            files: module.files.iter().map(|file| (file.index, file.path.as_str())).collect(),
        };
        for (owner, function) in &module.functions {
            function.body.iter().for_each(|body| places.add(owner, body));
        }
        places
    }

    /// Goes backwards, so that a loop opens at its last branch and closes at its label.
    fn add(&mut self, owner: FunctionId, body: &'a Body<'a>) {
        let mut is_passed = SecondaryMap::<LabelId, bool>::new();
        let mut loop_of = SecondaryMap::<LabelId, Option<usize>>::new();
        let (mut open, mut next) = (Vec::<(LabelId, usize)>::new(), Span::default());
        for statement in body.statements.iter().rev() {
            match statement {
                &Statement::Label(label) => {
                    is_passed[label] = true;
                    loop_of[label].into_iter().for_each(|index| self.loops[index].1 = next);
                    while open.pop_if(|(label, _)| is_passed[*label]).is_some() {}
                }
                Statement::Instruction(instruction) => {
                    next = instruction.span;
                    if let [Operand::Label(label)] = instruction.operands[..]
                        && !is_passed[label]
                        && loop_of[label].is_none()
                    {
                        loop_of[label] = Some(self.loops.len());
                        open.push((label, self.loops.len()));
                        self.loops.push((body.labels[label], next, next));
                    }
                    let innermost = open.last().map(|entry| entry.1);
                    self.entries.entry(next).or_insert(Entry {
                        owner,
                        body,
                        instruction,
                        innermost,
                    });
                }
                _ => {}
            }
        }
    }

    fn line(&self, span: Span) -> usize {
        1 + self.line_ends.partition_point(|&end| end < span.start as usize)
    }

    /// There is none for code that stands for no instruction of the module.
    pub fn of(&self, span: Span) -> Option<Place> {
        let Entry { body, instruction, .. } = self.entries.get(&span)?;
        let position = instruction.location.map(|location| body.locations[location].position);
        let source = position.filter(|position| position.line > 0).and_then(|position| {
            Some(SourceLine {
                file: (*self.files.get(&position.file)?).into(),
                line: position.line,
            })
        });
        Some(Place { ptx_line: self.line(span), source })
    }

    /// The places of all the instructions, in no order.
    pub fn all(&self) -> impl Iterator<Item = Place> {
        self.entries.keys().filter_map(|&span| self.of(span))
    }

    pub fn owner(&self, span: Span) -> Option<FunctionId> {
        self.entries.get(&span).map(|entry| entry.owner)
    }

    pub fn loop_around(&self, span: Span) -> Option<LoopPlace> {
        let (label, first, last) = self.loops[self.entries.get(&span)?.innermost?];
        Some(LoopPlace {
            first_line: self.line(first),
            last_line: self.line(last),
            label: label.into(),
            source: self.of(last).and_then(|place| place.source),
        })
    }

    pub fn mnemonic(&self, span: Span) -> Option<String> {
        self.entries.get(&span).map(|entry| entry.instruction.to_string())
    }

    /// Whether the instruction computes something, and does not just pass a value on.
    pub fn is_arithmetic(&self, span: Span) -> bool {
        let passes_on = |opcode| matches!(opcode, Opcode::Mov | Opcode::Cvta | Opcode::Ld);
        self.entries.get(&span).is_some_and(|entry| !passes_on(entry.instruction.opcode))
    }

    /// The PTX register that holds word number `word` of the `words` that an instruction makes.
    pub fn result_name(&self, span: Span, word: usize, words: usize) -> String {
        let Some(Entry { body, instruction, .. }) = self.entries.get(&span) else {
            return "(the assembler's own)".into();
        };
        let result = instruction.operands.first().and_then(|result| match result {
            Operand::Vector(parts) | Operand::List(parts) => parts.get(word * parts.len() / words),
            Operand::Pair(parts) => parts.first(),
            scalar => Some(scalar),
        });
        match result {
            Some(&Operand::Register(register))
                if body.registers[register].ty != ptx::Type::Pred =>
            {
                body.registers[register].name.into()
            }
            _ => format!("(an operand of {})", instruction.opcode),
        }
    }
}
