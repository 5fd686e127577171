//! The arguments of a launch file.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::checked;
use crate::{
    Addressing, Argument, ElementType, Layout, Number, Pointer, Sampling, TensorMap, Texture,
};

#[derive(Deserialize)]
pub struct ArgumentTable {
    ptr: Option<String>,
    offset: Option<i64>,
    bytes: Option<String>,
    ptrs: Option<Vec<FieldTable>>,
    tensormap: Option<TensorMapTable>,
    texture: Option<TextureTable>,
    surface: Option<TextureTable>,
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
struct TextureTable {
    ptr: String,
    offset: Option<i64>,
    #[serde(rename = "type")]
    element: ElementType,
    channels: Option<u32>,
    dims: Vec<u32>,
    #[serde(default)]
    layout: Layout,
    filter: Option<bool>,
    address: Option<[Addressing; 3]>,
    normalized_coordinates: Option<bool>,
    normalized_values: Option<bool>,
    border: Option<[f32; 4]>,
}

impl ArgumentTable {
    /// `buffers` are the names of the launch's buffers, in order.
    pub fn resolve(self, buffers: &[&str]) -> Result<Argument, String> {
        let pointer = |name: &str, offset: Option<i64>| match buffers.binary_search(&name) {
            Ok(buffer) => Ok(Pointer { buffer, offset: offset.unwrap_or(0) }),
            Err(_) => Err(format!("there is no buffer {name}")),
        };
        let has_stray_key = self.offset.is_some() && self.ptr.is_none()
            || self.ptrs.is_some() && self.bytes.is_none();
        let mut given = Vec::new();
        for (key, number) in self.scalars {
            let element = key.parse::<ElementType>().map_err(|_| format!("unknown key `{key}`"))?;
            let bytes = element.encode([checked(element, number)?]);
            given.push(Argument::Bytes { bytes, pointers: Vec::new() });
        }
        if let Some(name) = self.ptr {
            given.push(Argument::Pointer(pointer(&name, self.offset)?));
        }
        if let Some(text) = self.bytes {
            let fields = self.ptrs.iter().flatten();
            given.push(Argument::Bytes {
                bytes: parse_hex(&text).ok_or("bytes must be pairs of hexadecimal digits")?,
                pointers: fields
                    .map(|field| Ok((field.at, pointer(&field.ptr, field.offset)?)))
                    .collect::<Result<_, String>>()?,
            });
        }
        if let Some(map) = self.tensormap {
            given.push(Argument::TensorMap(TensorMap {
                base: pointer(&map.ptr, map.offset)?,
                element: map.element,
                dimensions: map.dims,
                strides: map.strides,
                tile: map.tile,
                swizzle: map.swizzle,
            }));
        }
        for (table, is_surface) in [(self.texture, false), (self.surface, true)] {
            if let Some(table) = table {
                let base = pointer(&table.ptr, table.offset)?;
                given.push(Argument::Texture(table.resolve(base, is_surface)?));
            }
        }
        given.pop().filter(|_| given.is_empty() && !has_stray_key).ok_or_else(|| {
            "expected exactly one of a type, ptr (with offset), bytes (with ptrs), tensormap, texture and surface".into()
        })
    }
}

impl TextureTable {
    fn resolve(self, base: Pointer, is_surface: bool) -> Result<Texture, String> {
        let sampling = Sampling {
            is_filtered: self.filter.unwrap_or_default(),
            addressing: self.address.unwrap_or_default(),
            normalizes_coordinates: self.normalized_coordinates.unwrap_or_default(),
            normalizes_values: self.normalized_values.unwrap_or_default(),
            border: self.border.unwrap_or_default(),
        };
        if is_surface && sampling != Sampling::default() {
            return Err(
                "a surface is not sampled: it takes ptr, offset, type, channels, dims and layout"
                    .into(),
            );
        }
        Ok(Texture {
            base,
            element: self.element,
            channels: self.channels.unwrap_or(1),
            dimensions: self.dims,
            layout: self.layout,
            sampling: (!is_surface).then_some(sampling),
        })
    }
}

fn parse_hex(text: &str) -> Option<Vec<u8>> {
    let digits = text.chars().filter(|symbol| !symbol.is_ascii_whitespace());
    let digits = Option::<Vec<_>>::from_iter(digits.map(|symbol| symbol.to_digit(16)))?;
    let (pairs, odd) = digits.as_chunks();
    odd.is_empty().then(|| pairs.iter().map(|[high, low]| (high << 4 | low) as u8).collect())
}
