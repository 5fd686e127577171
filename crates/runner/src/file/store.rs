//! Writes launch files into a folder, with each distinct module and each distinct data once.

use std::{
    collections::HashSet,
    fmt::Write,
    fs, io,
    path::{Path, PathBuf},
};

use twox_hash::XxHash3_128;

use crate::{Argument, Buffer, Launch, Layout, Pointer, Role, Step, Texture};

/// That of a file of raw bytes.
pub const EXTENSION: &str = "raw";
const DATA_FOLDER: &str = "data";

pub struct Store {
    folder: PathBuf,
    /// The files that it has, as launch files name them.
    kept: HashSet<String>,
    /// The bytes of those files.
    pub size: u64,
}

impl Store {
    /// The folder must be new or empty, so that nothing of anyone's is replaced.
    pub fn create(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        if fs::read_dir(folder)?.next().is_some() {
            return Err(io::Error::other("it is not empty"));
        }
        fs::create_dir(folder.join(DATA_FOLDER))?;
        Ok(Self { folder: folder.into(), kept: HashSet::new(), size: 0 })
    }

    /// Writes `NAME.toml`, and whatever it needs that is not there yet. Gives its path.
    pub fn add(
        &mut self,
        name: &str,
        launch: &Launch,
        ptx: &str,
        options: &[String],
    ) -> io::Result<PathBuf> {
        let module = self.keep(ptx.as_bytes(), "ptx")?;
        let options = toml::Value::from(options.to_vec());
        let mut text = format!("module = {module}\noptions = {options}\n");
        for (index, step) in launch.steps.iter().enumerate() {
            text += if index == 0 { "" } else { "\n[[then]]\n" };
            text += &step_text(step, &launch.buffers);
        }
        for buffer in &launch.buffers {
            text += &self.buffer_text(buffer)?;
        }
        let path = self.folder.join(format!("{name}.toml"));
        fs::write(&path, text).map(|()| path)
    }

    /// The name of a file with these bytes, in quotes.
    fn keep(&mut self, bytes: &[u8], extension: &str) -> io::Result<String> {
        let name = format!("{DATA_FOLDER}/{:032x}.{extension}", XxHash3_128::oneshot(bytes));
        if !self.kept.contains(&name) {
            fs::write(self.folder.join(&name), bytes)?;
            self.size += bytes.len() as u64;
            self.kept.insert(name.clone());
        }
        Ok(quoted(&name))
    }

    fn buffer_text(&mut self, buffer: &Buffer) -> io::Result<String> {
        let Buffer { name, element, size, pattern, .. } = buffer;
        let mut text = format!(
            "\n[buffers.{}]\ntype = \"{element}\"\ncount = {}\n",
            quoted(name),
            size / element.size()
        );
        if pattern.iter().any(|&byte| byte != 0) {
            _ = writeln!(text, "file = {}", self.keep(pattern, EXTENSION)?);
        } else if buffer.is_variable && !pattern.is_empty() {
            text += "value = 0\n";
        }
        match &buffer.role {
            Role::Input => {}
            Role::Scratch => text += "scratch = true\n",
            Role::Output { expected, tolerance } => {
                text += "output = true\n";
                if let Some(expected) = expected {
                    _ = writeln!(text, "expected = {}", self.keep(expected, EXTENSION)?);
                }
                if let Some(tolerance) = tolerance {
                    _ = writeln!(
                        text,
                        "rtol = {:?}\natol = {:?}",
                        tolerance.relative, tolerance.absolute
                    );
                }
            }
        }
        text.extend(buffer.is_variable.then_some("variable = true\n"));
        text.extend(buffer.recorded_at.map(|address| format!("address = {address:#x}\n")));
        Ok(text)
    }
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn step_text(step: &Step, buffers: &[Buffer]) -> String {
    let Step { kernel, grid, block, shared, .. } = step;
    let mut text = format!("kernel = {}\ngrid = {grid:?}\nblock = {block:?}\n", quoted(kernel));
    text.extend((*shared > 0).then(|| format!("shared = {shared}\n")));
    text.extend(step.cluster.map(|cluster| format!("cluster = {cluster:?}\n")));
    text.extend(step.is_cooperative.then_some("cooperative = true\n"));
    let lines =
        step.arguments.iter().map(|it| format!("    {{ {} }},\n", argument_text(it, buffers)));
    text + "args = [\n" + &String::from_iter(lines) + "]\n"
}

fn argument_text(argument: &Argument, buffers: &[Buffer]) -> String {
    let pointer = |&Pointer { buffer, offset }: &Pointer| match offset {
        0 => format!("ptr = {}", quoted(&buffers[buffer].name)),
        _ => format!("ptr = {}, offset = {offset}", quoted(&buffers[buffer].name)),
    };
    match argument {
        Argument::Pointer(to) => pointer(to),
        Argument::Bytes { bytes, pointers } if pointers.is_empty() => scalar_text(bytes),
        Argument::Bytes { bytes, pointers } => {
            let fields =
                pointers.iter().map(|(at, to)| format!("{{ at = {at}, {} }}", pointer(to)));
            format!("{}, ptrs = [{}]", hex_text(bytes), Vec::from_iter(fields).join(", "))
        }
        Argument::TensorMap(map) => format!(
            "tensormap = {{ {}, type = \"{}\", dims = {:?}, strides = {:?}, box = {:?}, swizzle = {} }}",
            pointer(&map.base),
            map.element,
            map.dimensions,
            map.strides,
            map.tile,
            map.swizzle
        ),
        Argument::Texture(texture) => texture_text(texture, &pointer(&texture.base)),
    }
}

/// Its type is not known, so it is written as an integer where it has the size of one.
fn scalar_text(bytes: &[u8]) -> String {
    match (bytes.try_into(), bytes.try_into()) {
        (Ok(word), _) => format!("s32 = {}", i32::from_le_bytes(word)),
        (_, Ok(wide)) => format!("s64 = {}", i64::from_le_bytes(wide)),
        _ => hex_text(bytes),
    }
}

fn hex_text(bytes: &[u8]) -> String {
    format!("bytes = \"{}\"", String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))))
}

fn texture_text(texture: &Texture, pointer: &str) -> String {
    let Texture { element, channels, dimensions, .. } = texture;
    let layout = match texture.layout {
        Layout::Pitch(bytes) => format!("{{ pitch = {bytes} }}"),
        other => quoted(&format!("{other:?}").to_lowercase()),
    };
    let texels = format!(
        "{pointer}, type = \"{element}\", channels = {channels}, dims = {dimensions:?}, layout = {layout}"
    );
    let Some(sampling) = texture.sampling else { return format!("surface = {{ {texels} }}") };
    format!(
        "texture = {{ {texels}, filter = {}, address = {:?}, normalized_coordinates = {}, normalized_values = {}, border = {} }}",
        sampling.is_filtered,
        sampling.addressing.map(|mode| mode.to_string()),
        sampling.normalizes_coordinates,
        sampling.normalizes_values,
        toml::Value::from(sampling.border.to_vec()),
    )
}
