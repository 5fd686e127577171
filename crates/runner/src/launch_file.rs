//! Launch files: the TOML that describes a [`Launch`], and the expected results beside it.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use serde::{
    Deserialize,
    de::{Deserializer, Visitor},
};

use crate::{
    Argument, Buffer, ElementType, Failure, Launch, Pointer, Role, TensorMap, Tolerance,
    element::Number,
    npy::{self, Array},
};

/// The most bytes that the buffers of one launch may hold together.
const MAX_BYTES: u64 = 16 << 30;
/// Random contents repeat after this many elements. It is prime, so that no tile lines up with it.
const RANDOM_PERIOD: usize = 1_048_573;

/// A launch, and how to assemble its module.
#[derive(Clone, Debug)]
pub struct LaunchFile {
    /// The path of the PTX.
    pub module: PathBuf,
    /// The assembler's options, in ptxas's spelling.
    pub options: Vec<String>,
    pub launch: Launch,
    /// The launch file itself, and every file that it names.
    pub inputs: Vec<PathBuf>,
}

impl LaunchFile {
    /// Reads a launch file, the files that fill its buffers, and its expected results.
    pub fn load(path: &Path) -> Result<Self, Failure> {
        let load = || {
            let bytes = fs::read(path).map_err(|error| unreadable(path, &error))?;
            warpsmith_hints::for_utf16(&bytes).map_or(Ok(()), Err)?;
            let text = str::from_utf8(&bytes).map_err(|error| {
                let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
                format!("line {line}: TOML must be saved as UTF-8")
            })?;
            let text = text.trim_start_matches('\u{feff}');
            let table = toml::from_str::<LaunchTable>(text).map_err(|error| {
                let before = error.span().map_or(0, |span| span.start);
                let line = 1 + text.bytes().take(before).filter(|&byte| byte == b'\n').count();
                format!("line {line}: {}", error.message())
            })?;
            table.resolve(path)
        };
        load().map_err(Failure::Invalid)
    }

    /// The text of the module.
    pub fn read_module(&self) -> Result<String, Failure> {
        let bytes = fs::read(&self.module)
            .map_err(|error| Failure::Invalid(unreadable(&self.module, &error)))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Every `.toml` file below `folder`, in order. Hidden folders are passed over.
    pub fn find_all(folder: &Path) -> io::Result<Vec<PathBuf>> {
        let (mut found, mut folders) = (Vec::new(), vec![folder.to_owned()]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                let path = entry.path();
                if entry.file_name().as_encoded_bytes().starts_with(b".") {
                    continue;
                } else if entry.file_type()?.is_dir() {
                    folders.push(path);
                } else if path.extension().is_some_and(|extension| extension == "toml") {
                    found.push(path);
                }
            }
        }
        found.sort();
        Ok(found)
    }

    /// Whether a launch file is one for timing, too large for the emulator.
    pub fn is_benchmark(path: &Path) -> bool {
        path.file_stem().is_some_and(|stem| stem == "bench")
    }
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    format!("cannot read {}: {error}", path.display())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LaunchTable {
    module: PathBuf,
    #[serde(default)]
    options: Vec<String>,
    kernel: String,
    grid: Vec<u32>,
    block: Vec<u32>,
    #[serde(default)]
    shared: u32,
    cluster: Option<Vec<u32>>,
    #[serde(default)]
    cooperative: bool,
    #[serde(default)]
    args: Vec<ArgumentTable>,
    #[serde(default)]
    buffers: BTreeMap<String, BufferTable>,
}

#[derive(Deserialize)]
struct ArgumentTable {
    ptr: Option<String>,
    offset: Option<i64>,
    bytes: Option<String>,
    ptrs: Option<Vec<FieldTable>>,
    tensormap: Option<TensorMapTable>,
    /// A type's name, with a value.
    #[serde(flatten)]
    scalars: BTreeMap<String, Number>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FieldTable {
    at: usize,
    ptr: String,
    offset: Option<i64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TensorMapTable {
    ptr: String,
    offset: Option<i64>,
    #[serde(rename = "type")]
    element: ElementType,
    dims: Vec<u64>,
    strides: Vec<u64>,
    #[serde(rename = "box")]
    tile: Vec<u32>,
    #[serde(default)]
    swizzle: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BufferTable {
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
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RandomTable {
    min: Option<Number>,
    max: Option<Number>,
    seed: u64,
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct AnyNumber;
        impl Visitor<'_> for AnyNumber {
            type Value = Number;

            fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter.write_str("a number")
            }

            fn visit_i64<E>(self, integer: i64) -> Result<Number, E> {
                Ok(Number::Integer(integer.into()))
            }

            fn visit_u64<E>(self, integer: u64) -> Result<Number, E> {
                Ok(Number::Integer(integer.into()))
            }

            fn visit_f64<E>(self, float: f64) -> Result<Number, E> {
                Ok(Number::Float(float))
            }
        }
        deserializer.deserialize_any(AnyNumber)
    }
}

impl LaunchTable {
    fn resolve(self, path: &Path) -> Result<LaunchFile, String> {
        let mut room = MAX_BYTES;
        let triple = |key: &str, numbers: Vec<u32>| {
            numbers.try_into().map_err(|_| format!("{key} needs three numbers"))
        };
        let names = Vec::from_iter(self.buffers.keys().map(String::as_str));
        let arguments = (1..).zip(self.args).map(|(number, argument)| {
            argument.resolve(&names).map_err(|problem| format!("argument {number}: {problem}"))
        });
        let buffers = self.buffers.iter().map(|(name, buffer)| {
            buffer
                .resolve(name, path, &mut room)
                .map_err(|problem| format!("buffer {name}: {problem}"))
        });
        let launch = Launch {
            shared: self.shared,
            cluster: self.cluster.map(|shape| triple("cluster", shape)).transpose()?,
            is_cooperative: self.cooperative,
            arguments: arguments.collect::<Result<_, _>>()?,
            buffers: buffers.collect::<Result<_, _>>()?,
            ..Launch::new(self.kernel, triple("grid", self.grid)?, triple("block", self.block)?)
        };
        let module = beside(path, &self.module);
        let named = self.buffers.values().filter_map(|it| Some(beside(path, it.file.as_ref()?)));
        let inputs = [path.to_owned(), module.clone()].into_iter().chain(named).collect();
        Ok(LaunchFile { module, options: self.options, launch, inputs })
    }
}

fn beside(launch_file: &Path, name: &Path) -> PathBuf {
    launch_file.parent().unwrap_or(Path::new("")).join(name)
}

fn checked(element: ElementType, number: Number) -> Result<Number, String> {
    element.holds(number).then_some(number).ok_or_else(|| format!("{number} is no {element}"))
}

impl ArgumentTable {
    /// `buffers` are the names of the launch's buffers, in order.
    fn resolve(self, buffers: &[&str]) -> Result<Argument, String> {
        let pointer = |name: &str, offset: Option<i64>| match buffers.binary_search(&name) {
            Ok(buffer) => Ok(Pointer { buffer, offset: offset.unwrap_or(0) }),
            Err(_) => Err(format!("there is no buffer {name}")),
        };
        let mut scalars = Vec::new();
        for (key, number) in self.scalars {
            let element = key.parse::<ElementType>().map_err(|_| format!("unknown key `{key}`"))?;
            scalars.push(element.encode([checked(element, number)?]));
        }
        match (self.ptr, self.offset, self.bytes, self.ptrs, self.tensormap, scalars.as_slice()) {
            (Some(name), offset, None, None, None, []) => pointer(&name, offset).map(Argument::Pointer),
            (None, None, None, None, None, [bytes]) => {
                Ok(Argument::Bytes { bytes: bytes.clone(), pointers: Vec::new() })
            }
            (None, None, Some(text), fields, None, []) => Ok(Argument::Bytes {
                bytes: parse_hex(&text).ok_or("bytes must be pairs of hexadecimal digits")?,
                pointers: (fields.iter().flatten())
                    .map(|field| Ok((field.at, pointer(&field.ptr, field.offset)?)))
                    .collect::<Result<_, String>>()?,
            }),
            (None, None, None, None, Some(map), []) => Ok(Argument::TensorMap(TensorMap {
                base: pointer(&map.ptr, map.offset)?,
                element: map.element,
                dimensions: map.dims,
                strides: map.strides,
                tile: map.tile,
                swizzle: map.swizzle,
            })),
            _ => Err("expected exactly one of a type, ptr (with offset), bytes (with ptrs) and tensormap".into()),
        }
    }
}

fn parse_hex(text: &str) -> Option<Vec<u8>> {
    let digits = text.chars().filter(|symbol| !symbol.is_ascii_whitespace());
    let digits = Option::<Vec<_>>::from_iter(digits.map(|symbol| symbol.to_digit(16)))?;
    let (pairs, odd) = digits.as_chunks();
    odd.is_empty().then(|| pairs.iter().map(|[high, low]| (high << 4 | low) as u8).collect())
}

impl BufferTable {
    /// `room` is how many bytes the launch's buffers may still take.
    fn resolve(&self, name: &str, launch_file: &Path, room: &mut u64) -> Result<Buffer, String> {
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
        Ok(Buffer { name: name.into(), element, size, pattern, role })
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
        match (self.output, self.scratch) {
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
        let Some(path) = paths.iter().find(|path| path.try_exists().unwrap_or(true)) else {
            return Ok(Role::Output { expected: None, tolerance });
        };
        match read_array(path, Some(element))?.bytes {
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
    if !is_named && !bytes.starts_with(npy::MAGIC) {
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
