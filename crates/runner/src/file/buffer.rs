//! The buffers of a launch file: what fills them, and what is expected of them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use super::{
    MAX_BYTES, beside, checked,
    npy::{self, Array},
    store, unreadable,
};
use crate::{Buffer, ElementType, Number, Role, Tolerance};

/// Random contents repeat after this many elements. It is prime, so that no tile lines up with it.
const RANDOM_PERIOD: usize = 1_048_573;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BufferTable {
    #[serde(rename = "type")]
    element: Option<ElementType>,
    count: Option<usize>,
    value: Option<Number>,
    iota: Option<Number>,
    file: Option<PathBuf>,
    random: Option<RandomTable>,
    #[serde(default)]
    output: bool,
    #[serde(default)]
    scratch: bool,
    rtol: Option<f64>,
    atol: Option<f64>,
    expected: Option<PathBuf>,
    #[serde(default)]
    variable: bool,
    address: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RandomTable {
    min: Option<Number>,
    max: Option<Number>,
    seed: u64,
}

impl BufferTable {
    /// Those that it names.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.file.iter().chain(&self.expected)
    }

    /// `room` is how many bytes the launch's buffers may still take.
    pub fn resolve(
        &self,
        name: &str,
        launch_file: &Path,
        room: &mut u64,
    ) -> Result<Buffer, String> {
        let file = self.file.as_ref().map(|name| beside(launch_file, name));
        let stored = file.map(|path| self.read_elements(&path)).transpose()?;
        let element =
            self.element.or(stored.as_ref().map(|it| it.element)).ok_or("it needs a type")?;
        let count = self.count.or(stored.as_ref().map(|it| it.bytes.len() / element.size()));
        let count = count.ok_or("it needs a count")?;
        let size = count.saturating_mul(element.size());
        let too_large = || format!("the buffers exceed the limit of {} GiB", MAX_BYTES >> 30);
        *room = room.checked_sub(size as u64).ok_or_else(too_large)?;
        let role = self.role(name, element, size, launch_file)?;
        let pattern = self.pattern(element, count, stored)?;
        Ok(Buffer {
            is_variable: self.variable,
            recorded_at: self.address,
            ..Buffer::new(name, element, size, pattern, role)
        })
    }

    /// The elements of the file that fills the buffer. Only raw bytes are repeated to fit.
    fn read_elements(&self, path: &Path) -> Result<Array, String> {
        let (array, name) = (read_array(path, self.element)?, path.display());
        let held = array.bytes.len() / array.element.size();
        if held == 0 || array.bytes.len() % array.element.size() != 0 {
            return Err(format!("{name} does not hold whole {} values", array.element));
        }
        match self.count.filter(|&count| count > held && !array.is_raw) {
            Some(count) => Err(format!("{name} holds {held} values, but the count is {count}")),
            None => Ok(array),
        }
    }

    fn role(
        &self,
        name: &str,
        element: ElementType,
        size: usize,
        launch_file: &Path,
    ) -> Result<Role, String> {
        let tolerance = self.rtol.or(self.atol).map(|_| Tolerance {
            relative: self.rtol.unwrap_or(0.0),
            absolute: self.atol.unwrap_or(0.0),
        });
        if [self.rtol, self.atol].iter().flatten().any(|limit| !(0.0..f64::MAX).contains(limit)) {
            return Err("rtol and atol must be finite and not negative".into());
        }
        match (self.output || self.expected.is_some(), self.scratch) {
            (true, true) => return Err("it cannot be both output and scratch".into()),
            (false, true) => return Ok(Role::Scratch),
            (false, false) => return Ok(Role::Input),
            (true, false) => {}
        }
        let paths = ["bin", "npy"].map(|extension| {
            let mut file_name = launch_file.file_stem().unwrap_or_default().to_owned();
            file_name.push(format!(".{name}.{extension}"));
            launch_file.with_file_name(file_name)
        });
        let named = self.expected.as_ref().map(|name| beside(launch_file, name));
        let found = || paths.into_iter().find(|path| path.try_exists().unwrap_or(true));
        let Some(path) = named.or_else(found) else {
            return Ok(Role::Output { expected: None, tolerance });
        };
        match read_array(&path, Some(element))?.bytes {
            bytes if bytes.len() == size => Ok(Role::Output { expected: Some(bytes), tolerance }),
            bytes => Err(format!("{} has {} bytes, not {size}", path.display(), bytes.len())),
        }
    }

    fn pattern(
        &self,
        element: ElementType,
        count: usize,
        stored: Option<Array>,
    ) -> Result<Vec<u8>, String> {
        match (self.value, self.iota, stored, &self.random) {
            (None, None, None, None) => Ok(Vec::new()),
            (Some(value), None, None, None) => Ok(element.encode([checked(element, value)?])),
            (None, Some(step), None, None) => {
                Ok(element.encode((0..count).map(|index| match step {
                    Number::Integer(step) => Number::Integer(index as i128 * step),
                    Number::Float(step) => Number::Float(index as f64 * step),
                })))
            }
            (None, None, Some(array), None) => Ok(array.bytes),
            (None, None, None, Some(random)) => random.pattern(element, count.min(RANDOM_PERIOD)),
            _ => Err("give at most one of value, iota, file and random".into()),
        }
    }
}

/// A `.npy` file, which knows its type, or else raw bytes.
fn read_array(path: &Path, element: Option<ElementType>) -> Result<Array, String> {
    let bytes = fs::read(path).map_err(|error| unreadable(path, &error))?;
    let is_named = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"));
    // Recorded memory may start with any bytes.
    let is_raw = path.extension().is_some_and(|extension| extension == store::EXTENSION);
    if is_raw || !is_named && !bytes.starts_with(npy::MAGIC) {
        return Ok(Array { element: element.ok_or("it needs a type")?, bytes, is_raw: true });
    }
    let converted = Array::read(&bytes).and_then(|array| {
        let element = element.unwrap_or(array.element);
        Ok(Array { element, bytes: array.into_elements(element)?, is_raw: false })
    });
    converted.map_err(|problem| format!("{}: {problem}", path.display()))
}

impl RandomTable {
    fn pattern(&self, element: ElementType, count: usize) -> Result<Vec<u8>, String> {
        let outputs = (1..=count as u64).map(|step| split_mix(self.seed, step));
        let (min, max) = match (self.min, self.max) {
            (None, None) => {
                let low_bytes = |bits: u64| bits.to_le_bytes().into_iter().take(element.size());
                return Ok(outputs.flat_map(low_bytes).collect());
            }
            (Some(min), Some(max)) => (checked(element, min)?, checked(element, max)?),
            _ => return Err("random needs both min and max, or neither".into()),
        };
        match (min, max) {
            _ if element.is_float() && min.to_float() <= max.to_float() => {
                let (min, span) = (min.to_float(), max.to_float() - min.to_float());
                let unit = |bits: u64| (bits >> 40) as f64 / f64::from(1 << 24);
                Ok(element.encode(outputs.map(|bits| Number::Float(min + span * unit(bits)))))
            }
            (Number::Integer(min), Number::Integer(max)) if min <= max => {
                let pick = |bits: u64| Number::Integer(min + i128::from(bits) % (max - min + 1));
                Ok(element.encode(outputs.map(pick)))
            }
            _ => Err(format!("{min} to {max} is not a range of {element} values")),
        }
    }
}

/// What SplitMix64 gives on its `step`th call, counted from 1.
fn split_mix(seed: u64, step: u64) -> u64 {
    let mut bits = seed.wrapping_add(step.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}
