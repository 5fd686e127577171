//! From places in a source to the lines that people know them by.

use super::Span;

/// Finds the lines of many spans in one source, and follows the preprocessor's line markers.
pub(crate) struct Lines<'a> {
    /// The offset at which each line starts.
    starts: Vec<usize>,
    markers: Vec<Marker<'a>>,
}

/// `# 5 "file"` or `#line 5 "file"`, which says what the line after it is called.
struct Marker<'a> {
    next_index: usize,
    next_number: usize,
    file: &'a str,
}

impl<'a> Lines<'a> {
    pub fn new(source: &'a str) -> Self {
        let (mut starts, mut markers) = (Vec::new(), Vec::new());
        let mut start = 0;
        for line in source.split('\n') {
            starts.push(start);
            start += line.len() + 1;
            markers.extend(Marker::parse(line, starts.len()));
        }
        Self { starts, markers }
    }

    /// The file that a marker puts `span` in, if one does, and the line, counted from 1.
    pub fn place(&self, span: Span) -> (Option<&'a str>, usize) {
        let index = self.starts.partition_point(|&start| start <= span.start as usize) - 1;
        let before = self.markers.partition_point(|marker| marker.next_index <= index);
        match self.markers[..before].last() {
            Some(marker) => (Some(marker.file), marker.next_number + (index - marker.next_index)),
            None => (None, index + 1),
        }
    }
}

impl<'a> Marker<'a> {
    fn parse(line: &'a str, next_index: usize) -> Option<Self> {
        let rest = line.trim_ascii_start().strip_prefix('#')?.trim_ascii_start();
        let (number, rest) = rest.strip_prefix("line").unwrap_or(rest).split_once('"')?;
        let next_number = number.trim_ascii().parse::<u32>().ok()? as usize;
        Some(Self { next_index, next_number, file: rest.split_once('"')?.0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markers_rename_the_lines_after_them() {
        let source = "a\r\nb\n# 40 \"x.c\" 2\nc\nd\n#line 7 \"y.c\"\nz";
        let lines = Lines::new(source);
        let place = |start: usize| lines.place(Span { start: start as u32, end: start as u32 });
        assert_eq!(place(0), (None, 1));
        assert_eq!(place(source.find('b').unwrap()), (None, 2));
        assert_eq!(place(source.find('d').unwrap()), (Some("x.c"), 41));
        assert_eq!(place(source.len()), (Some("y.c"), 7));
    }
}
