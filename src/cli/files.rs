//! Reading the input and writing the output.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

/// The longest input. It keeps an endless stream from taking all memory.
const MAX_INPUT_BYTES: u64 = crate::ptx::limits::MAX_SOURCE_BYTES as u64;

/// Reads a file, or standard input for `-`.
pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    if path == "-" {
        return read_bounded(io::stdin().lock(), 0);
    }
    let file = File::open(path)?;
    read_bounded(&file, file.metadata()?.len())
}

/// Bytes that are not UTF-8 become U+FFFD, which is harmless in a comment or a string and a
/// syntax error elsewhere.
pub(super) fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

fn read_bounded(source: impl Read, expected_size: u64) -> io::Result<Vec<u8>> {
    let too_long = || io::Error::other(format!("it is over {} MiB", MAX_INPUT_BYTES >> 20));
    if expected_size > MAX_INPUT_BYTES {
        return Err(too_long());
    }
    let mut bytes = Vec::with_capacity(expected_size as usize + 1);
    let size = source.take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes)?;
    if size as u64 > MAX_INPUT_BYTES { Err(too_long()) } else { Ok(bytes) }
}

/// Writes all of `bytes`, or leaves no file.
///
/// The file is written in place and not replaced by renaming: it may be `/dev/null`, a link, or a
/// temporary file that the caller holds open.
pub fn write_output(path: &Path, bytes: &[u8]) -> Result<(), String> {
    let name = path.display();
    let mut file = File::create(path)
        .map_err(|error| format!("Output file '{name}' could not be opened: {error}"))?;
    file.write_all(bytes).map_err(|error| {
        // Only a regular file can be truncated, so a device is never removed.
        if file.set_len(0).is_ok() && path.is_file() {
            let _ = fs::remove_file(path);
        }
        format!("Output file '{name}' could not be written: {error}")
    })
}
