//! Reading the input and writing the output.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

use tempfile::TempPath;

/// The longest input. It keeps an endless stream from taking all memory.
const MAX_INPUT_BYTES: u64 = crate::ptx::limits::MAX_SOURCE_BYTES as u64;

/// A larger source file is not shown.
const MAX_SOURCE_BYTES: u64 = 4 << 20;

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

/// Reads text other than PTX, whose front end has its own words for other kinds of file.
pub(super) fn read_text(path: &Path) -> io::Result<String> {
    let bytes = read(path)?;
    crate::ptx::hints::for_utf16(&bytes).map_or(Ok(text(bytes)), |it| Err(io::Error::other(it)))
}

/// The text of a source file that a line table names, if it is there.
pub(super) fn read_source(path: &Path) -> Option<String> {
    path.metadata().ok().filter(|it| it.is_file() && (1..=MAX_SOURCE_BYTES).contains(&it.len()))?;
    fs::read(path).ok().map(text)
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

/// Whether two paths lead to one regular file, by whatever links.
pub(super) fn is_same(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| {
        path.metadata().ok().filter(fs::Metadata::is_file).map(|it| (it.dev(), it.ino()))
    };
    identity(one).is_some_and(|one| identity(other) == Some(one))
}

/// Writes a file that must not be one of the `inputs` that it was made from.
pub(super) fn write_output(
    path: &Path,
    bytes: &[u8],
    inputs: impl IntoIterator<Item = impl AsRef<Path>>,
) -> Result<(), String> {
    let name = path.display();
    if inputs.into_iter().any(|input| is_same(path, input.as_ref())) {
        return Err(format!("Output file '{name}' is also an input, which would be lost"));
    }
    replace(path, bytes)
        .map_err(|error| format!("Output file '{name}' could not be written: {error}"))
}

/// Earlier contents stay whole until the new ones are, however the program ends.
///
/// What has no contents to lose is written in place: a device, a pipe, or an empty temporary file
/// that the caller holds open.
pub(super) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    const NEW_FILE_MODE: u32 = 0o666;
    let mut old = match File::options().write(true).create(path.is_symlink()).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Ok(draft_beside(path, bytes, NEW_FILE_MODE)?.persist(path)?);
        }
        opened => opened?,
    };
    let metadata = old.metadata()?;
    if !metadata.is_file() || metadata.len() == 0 {
        return old.write_all(bytes).inspect_err(|_| _ = old.set_len(0));
    }
    let path = path.canonicalize()?;
    let draft = draft_beside(&path, bytes, metadata.mode())?;
    fs::set_permissions(&draft, metadata.permissions())?;
    Ok(draft.persist(path)?)
}

/// A hidden file in the folder of `path`, so that renaming it is one step.
pub(super) fn draft_beside(path: &Path, bytes: &[u8], mode: u32) -> io::Result<TempPath> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".warpsmith-").permissions(fs::Permissions::from_mode(mode));
    let mut draft = builder.tempfile_in(path.parent().unwrap_or(path))?;
    draft.write_all(bytes)?;
    Ok(draft.into_temp_path())
}
