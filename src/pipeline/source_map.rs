//! From places in the PTX to the source lines that its `.loc` directives name.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use warpsmith_cubin::{DebugInfo, Inlining, Line, SourceFile, SourcePlace};

use crate::{
    Span,
    ptx::{self, LocationId, Position, Statement},
};

const NAMES_SECTION: &str = ".debug_str";

#[derive(Default)]
pub struct SourceMap {
    pub info: DebugInfo,
    /// The offset at which each line of the PTX starts.
    line_starts: Vec<u32>,
    /// The offsets in the PTX from which on another place is in force, in order.
    changes: Vec<(u32, Option<usize>)>,
}

impl SourceMap {
    pub fn new(source: &str, module: &ptx::Module) -> Self {
        let mut map = Self::default();
        map.copy_text(source);
        let mut places = Places::new(module, &mut map.info);
        for function in module.functions.values() {
            let Some(body) = &function.body else { continue };
            let (indices, mut current) = (places.of(body), None);
            // What has no instruction of its own, such as opening the frame, counts as the first.
            map.changes.push((function.span.start, indices.values().find_map(|&index| index)));
            for statement in &body.statements {
                if let Statement::Instruction(instruction) = statement
                    && std::mem::replace(&mut current, instruction.location) != current
                {
                    map.changes.push((instruction.span.start, current.and_then(|id| indices[id])));
                }
            }
        }
        map.changes.sort_by_key(|change| change.0);
        map
    }

    /// Keeps the text for tools to show, with blank lines in place of comments and debugging data.
    fn copy_text(&mut self, source: &str) {
        let mut start = 0;
        self.info.ptx.reserve(source.len());
        for line in source.split('\n') {
            self.line_starts.push(start);
            start += line.len() as u32 + 1;
            let text = line.trim_ascii();
            if !["//", ".loc\t", ".loc ", ".b8 "].iter().any(|prefix| text.starts_with(prefix)) {
                self.info.ptx.extend(text.as_bytes());
            }
            self.info.ptx.push(0);
        }
    }

    /// The table for instructions, by their offsets, that were made from these spans.
    pub fn lines(&self, spans: impl Iterator<Item = (u32, Span)>) -> Vec<Line> {
        let mut previous = Span::default();
        let changed = spans.filter(|&(_, span)| {
            span != Span::default() && std::mem::replace(&mut previous, span) != span
        });
        let line = |(offset, span): (u32, Span)| {
            let ptx_line = self.line_starts.partition_point(|&start| start <= span.start) as u32;
            let before = self.changes.partition_point(|change| change.0 <= span.start);
            Line { offset, ptx_line, place: self.changes[..before].last().and_then(|last| last.1) }
        };
        changed.map(line).collect()
    }
}

/// Numbers the distinct places of a module.
struct Places<'a> {
    list: &'a mut Vec<SourcePlace>,
    indices: FxHashMap<SourcePlace, usize>,
    files: FxHashMap<u32, usize>,
    /// The offset of each label among the names of inlined functions.
    names: FxHashMap<&'a str, usize>,
    names_end: usize,
}

impl<'a> Places<'a> {
    fn new(module: &'a ptx::Module, info: &'a mut DebugInfo) -> Self {
        let mut names = FxHashMap::from_iter([(NAMES_SECTION, 0)]);
        for section in module.sections.iter().filter(|section| section.name == NAMES_SECTION) {
            let start = info.names.len();
            names.extend(section.labels.iter().map(|&(label, offset)| (label, start + offset)));
            info.names.extend(&section.bytes);
        }
        let mut files = FxHashMap::default();
        // The module's own DWARF names files by their numbers.
        let mut numbered = module.files.clone();
        numbered.sort_by_key(|file| file.index);
        for ptx::SourceFile { index, path, timestamp, size } in numbered {
            files.insert(index, info.files.len());
            info.files.push(SourceFile { path, timestamp, size });
        }
        let (list, names_end) = (&mut info.places, info.names.len());
        Self { list, indices: FxHashMap::default(), files, names, names_end }
    }

    fn of(&mut self, body: &ptx::Body) -> SecondaryMap<LocationId, Option<usize>> {
        // A call is named by its position alone, which means the latest `.loc` that had it.
        let (mut latest, mut indices) = (FxHashMap::default(), SecondaryMap::new());
        for (id, location) in &body.locations {
            let inlining = location.inlined.and_then(|inlined| {
                let (label, offset) = inlined.function_name;
                let name = self.names.get(label)?.checked_add_signed(offset as isize)?;
                let name = Some(name).filter(|&name| name < self.names_end)? as u32;
                let caller = latest.get(&inlined.at).copied();
                Some(Inlining { caller: caller.or_else(|| self.add(inlined.at, None))?, name })
            });
            indices[id] = self.add(location.position, inlining);
            latest.extend(indices[id].map(|index| (location.position, index)));
        }
        indices
    }

    /// Line zero, which says that no line is to blame, is no place.
    fn add(&mut self, position: Position, inlining: Option<Inlining>) -> Option<usize> {
        let file = *self.files.get(&position.file).filter(|_| position.line > 0)?;
        let place = SourcePlace { file, line: position.line, inlining };
        Some(*self.indices.entry(place).or_insert_with(|| {
            self.list.push(place);
            self.list.len() - 1
        }))
    }
}
