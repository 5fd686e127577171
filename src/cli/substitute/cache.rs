//! The modules that were assembled for the driver, kept as the driver keeps its own.
//!
//! An entry is a file that is named by all that decides it, appears in one step, and carries a
//! checksum. So readers take no lock. Writers take turns, and keep the sum of the sizes.

use std::{
    env,
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::{DirBuilderExt, FileExt},
    path::PathBuf,
    time::SystemTime,
};

use twox_hash::XxHash3_128;
use warpsmith_hook::Message;

use crate::cli::files;

/// The driver's own default.
const DEFAULT_LIMIT: u64 = 1 << 30;
/// The file that writers lock, and that holds the sum.
const LEDGER: &str = "size";
const EXTENSION: &str = "module";

pub struct Cache {
    folder: PathBuf,
    /// In bytes.
    limit: u64,
}

/// The place of one module in the cache.
pub struct Slot {
    cache: Cache,
    path: PathBuf,
}

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub cubin: Vec<u8>,
    pub log: String,
    pub kernels: usize,
}

impl Cache {
    /// It follows the variables that the driver's own does.
    pub fn of_user() -> Option<Self> {
        if env::var_os("CUDA_CACHE_DISABLE").is_some_and(|it| it == "1") {
            return None;
        }
        let chosen = env::var_os("CUDA_CACHE_PATH").filter(|it| !it.is_empty());
        let chosen = chosen.map(|folder| PathBuf::from(folder).join("warpsmith"));
        let limit = env::var("CUDA_CACHE_MAXSIZE").ok().and_then(|it| it.parse().ok());
        let folder = chosen.or_else(|| Some(super::cache_home().ok()?.join("jit")))?;
        Some(Self { folder, limit: limit.unwrap_or(DEFAULT_LIMIT) })
    }

    /// `build` tells the assembler from any other.
    pub fn slot(self, build: u64, options: &[String], ptx: &str) -> Slot {
        let key = XxHash3_128::oneshot(format!("{build}{options:?}{ptx}").as_bytes());
        Slot { path: self.folder.join(format!("{key:032x}.{EXTENSION}")), cache: self }
    }

    /// Deletes the entries that were used longest ago, and gives the size of the rest.
    fn shrink_to(&self, limit: u64) -> io::Result<u64> {
        let paths = fs::read_dir(&self.folder)?.flatten().map(|entry| entry.path());
        let entries = paths.filter(|path| path.extension().is_some_and(|it| it == EXTENSION));
        let mut entries = Vec::from_iter(entries.filter_map(|path| {
            let metadata = path.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), path))
        }));
        entries.sort();
        let mut size = entries.iter().map(|entry| entry.1).sum();
        for (_, length, path) in entries {
            if size > limit {
                fs::remove_file(path)?;
                size -= length;
            }
        }
        Ok(size)
    }
}

impl Slot {
    pub fn read(&self) -> Option<Entry> {
        let (mut file, mut bytes) = (File::open(&self.path).ok()?, Vec::new());
        file.read_to_end(&mut bytes).ok()?;
        let (checksum, mut rest) = bytes.split_first_chunk()?;
        if *checksum != XxHash3_128::oneshot(rest).to_le_bytes() {
            return None;
        }
        _ = file.set_modified(SystemTime::now());
        let message = Message::receive(&mut rest).ok()?;
        let [cubin, log] = message.parts()?[..] else { return None };
        Some(Entry {
            cubin: cubin.into(),
            log: files::text(log.into()),
            kernels: message.kind as usize,
        })
    }

    pub fn write(&self, Entry { cubin, log, kernels }: &Entry) -> io::Result<()> {
        let (Cache { folder, limit }, mut body) = (&self.cache, Vec::new());
        Message::of_parts(*kernels as u32, [cubin, log.as_bytes()]).send(&mut body)?;
        let bytes = [&XxHash3_128::oneshot(&body).to_le_bytes(), &body[..]].concat();
        let Some(room) = limit.checked_sub(bytes.len() as u64) else { return Ok(()) };

        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let ledger = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(folder.join(LEDGER))?;
        ledger.lock()?;
        let mut sum = [0; 8];
        let size = match ledger.read_exact_at(&mut sum, 0).map(|()| u64::from_le_bytes(sum)) {
            Ok(size) if size <= room => size,
            // Making more room than is needed keeps most writers from reading the folder.
            _ => self.cache.shrink_to(room - room / 4)?,
        };
        // The sum goes first, so that a writer that is killed leaves it too large and not too small.
        ledger.write_all_at(&(size + bytes.len() as u64).to_le_bytes(), 0)?;
        Ok(files::draft_beside(&self.path, &bytes, 0o600)?.persist(&self.path)?)
    }
}

#[cfg(test)]
mod tests {
    use std::{path::Path, thread, time::Duration};

    use super::*;

    const LIMIT: u64 = 10_000;

    fn slot(folder: &Path, number: u8) -> Slot {
        Cache { folder: folder.into(), limit: LIMIT }.slot(0, &[], &number.to_string())
    }

    fn entry(number: u8) -> Entry {
        Entry { cubin: vec![number; 1000], log: "log".into(), kernels: 2 }
    }

    #[test]
    fn writers_side_by_side_keep_to_the_limit_and_readers_get_whole_entries() {
        let folder = tempfile::tempdir().unwrap();
        let work = || {
            for number in 0..50 {
                slot(folder.path(), number).write(&entry(number)).unwrap();
                assert!(slot(folder.path(), number).read().is_none_or(|it| it == entry(number)));
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
        let size = slot(folder.path(), 0).cache.shrink_to(u64::MAX).unwrap();
        assert!((1..=LIMIT).contains(&size), "{size}");
    }

    #[test]
    fn an_entry_that_is_used_stays_and_a_damaged_one_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let slot = |number| slot(folder.path(), number);
        for number in 0..9 {
            slot(number).write(&entry(number)).unwrap();
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(number.into());
            File::open(slot(number).path).unwrap().set_modified(time).unwrap();
        }
        assert_eq!(slot(0).read(), Some(entry(0)));
        slot(9).write(&entry(9)).unwrap();
        assert_eq!([0, 1, 9].map(|number| slot(number).read().is_some()), [true, false, true]);
        File::options().write(true).open(slot(0).path).unwrap().write_all_at(b"x", 500).unwrap();
        assert_eq!(slot(0).read(), None);
    }
}
