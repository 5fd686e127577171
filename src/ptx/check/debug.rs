//! `.file` and `.section`.

use super::{Checked, Checker, refuse, refuse_name};
use crate::ptx::{
    Section, SectionReference, SourceFile, Type,
    syntax::{Datum, Name, SectionLine},
};

impl<'source> Checker<'source> {
    pub(super) fn file(&mut self, index: u32, path: Name, timestamp: u64, size: u64) -> Checked {
        if !self.file_indices.insert(index) {
            return refuse(path.span, format!("Duplicate file index #{index}"));
        }
        self.module.files.push(SourceFile { index, path: unescape(path.text), timestamp, size });
        Ok(())
    }

    pub(super) fn section(
        &mut self,
        name: Name<'source>,
        lines: Vec<SectionLine<'source>>,
    ) -> Checked {
        let mut section = Section { name: name.text, ..Section::default() };
        for line in lines {
            match line {
                SectionLine::Label(label) => section.labels.push((label, section.bytes.len())),
                SectionLine::Data(ty @ (Type::B8 | Type::B16 | Type::B32 | Type::B64), data) => {
                    data.into_iter()
                        .for_each(|datum| append(&mut section, datum, ty.bytes() as u8));
                }
                SectionLine::Data(..) => {
                    return refuse_name(
                        name,
                        "Data in section '{}' must be .b8, .b16, .b32 or .b64",
                    );
                }
            }
        }
        self.module.sections.push(section);
        Ok(())
    }
}

fn append<'source>(section: &mut Section<'source>, datum: Datum<'source>, size: u8) {
    let value = match datum {
        Datum::Integer(value) => value,
        Datum::Reference { name, minus, addend } => {
            let offset = section.bytes.len();
            section.references.push(SectionReference { offset, size, name, minus, addend });
            0
        }
    };
    section.bytes.extend_from_slice(&value.to_le_bytes()[..size.into()]);
}

/// Undoes the escapes of a C string. Octal ones are bytes, which may add up to a UTF-8 character.
fn unescape(text: &str) -> String {
    let (mut rest, mut bytes) = (text.bytes().peekable(), Vec::new());
    while let Some(byte) = rest.next() {
        bytes.push(match (byte == b'\\').then(|| rest.next()).flatten() {
            None => byte,
            Some(b'n') => b'\n',
            Some(b't') => b'\t',
            Some(first @ b'0'..=b'7') => {
                let digits = std::iter::from_fn(|| rest.next_if(|it| matches!(it, b'0'..=b'7')));
                digits.take(2).fold(first - b'0', |value, digit| value << 3 | (digit - b'0'))
            }
            Some(escaped) => escaped,
        });
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
