//! NumPy's `.npy` files: a line of Python that gives the type and the shape, and then the bytes.

use strum::VariantArray;

use crate::ElementType;

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";
/// The data starts at a multiple of this.
const ALIGNMENT: usize = 64;

/// An array's elements in C order. Its shape is of no interest to a kernel.
#[derive(Debug, PartialEq)]
pub struct Array {
    pub element: ElementType,
    pub bytes: Vec<u8>,
    /// Whether it comes from a file of bare bytes, which says nothing of its length.
    pub is_raw: bool,
}

/// NumPy has no `bf16`, so its bits travel as `u16`.
fn type_code(element: ElementType) -> String {
    let kind = match element.to_string().chars().next() {
        Some('f') => 'f',
        Some('s') => 'i',
        _ => 'u',
    };
    format!("{kind}{}", element.size())
}

impl Array {
    pub fn read(file: &[u8]) -> Result<Self, String> {
        let (header, bytes) = split(file).ok_or("it is not a .npy file")?;
        let between = |key: &str, open: char, close: char| {
            let (_, rest) = header.split_once(&format!("'{key}':"))?;
            Some(rest.trim_start().strip_prefix(open)?.split_once(close)?.0)
        };
        let code = between("descr", '\'', '\'').ok_or("its elements are not plain numbers")?;
        let little_endian =
            code.strip_prefix(['<', '|']).map(|code| if code == "b1" { "u1" } else { code });
        let known =
            ElementType::VARIANTS.iter().find(|&&it| Some(&*type_code(it)) == little_endian);
        let element =
            *known.ok_or_else(|| format!("its type {} is not supported", code.escape_debug()))?;
        let shape = between("shape", '(', ')').ok_or("it has no shape")?;
        let shape = shape.split(',').map(str::trim).filter(|size| !size.is_empty()).map(str::parse);
        let shape: Vec<usize> = shape.collect::<Result<_, _>>().map_err(|_| "it has no shape")?;
        if header.contains("'fortran_order': True")
            && shape.iter().filter(|&&size| size > 1).count() > 1
        {
            return Err("it is in Fortran order; save numpy.ascontiguousarray of it".into());
        }
        match shape.into_iter().try_fold(element.size(), usize::checked_mul) {
            Some(size) if size == bytes.len() => {
                Ok(Self { element, bytes: bytes.to_vec(), is_raw: false })
            }
            _ => Err("its size does not agree with its shape".into()),
        }
    }

    /// Its bytes, if it holds elements of that type.
    pub fn into_elements(self, element: ElementType) -> Result<Vec<u8>, String> {
        match type_code(element) == type_code(self.element) {
            true => Ok(self.bytes),
            false => Err(format!("it holds {}, not {element}", self.element)),
        }
    }
}

fn split(file: &[u8]) -> Option<(&str, &[u8])> {
    let (length, rest) = match *file.strip_prefix(MAGIC)? {
        [1, _, low, high, ref rest @ ..] => (u16::from_le_bytes([low, high]).into(), rest),
        [2 | 3, _, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]), rest),
        _ => return None,
    };
    let (header, bytes) = rest.split_at_checked(length as usize)?;
    Some((str::from_utf8(header).ok()?, bytes))
}

/// The file for an array of one dimension.
pub fn write(element: ElementType, bytes: &[u8]) -> Vec<u8> {
    let (code, count) = (type_code(element), bytes.len() / element.size());
    let header = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({count},), }}");
    let lead = MAGIC.len() + 4;
    let width = (lead + header.len() + 1).next_multiple_of(ALIGNMENT) - lead - 1;
    let header = format!("{header:width$}\n");
    [MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes(), bytes].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(header: &str, bytes: &[u8]) -> Vec<u8> {
        [MAGIC, &[1, 0, header.len() as u8, 0], header.as_bytes(), bytes].concat()
    }

    #[test]
    fn every_type_comes_back() {
        for &element in ElementType::VARIANTS {
            let written = write(element, &[7; 16]);
            assert_eq!((written.len() - 16) % ALIGNMENT, 0);
            assert_eq!(Array::read(&written).unwrap().into_elements(element), Ok(vec![7; 16]));
        }
    }

    #[test]
    fn what_a_kernel_would_misread_is_refused() {
        let read = |descr: &str, order: &str, shape: &str| {
            let header =
                format!("{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}}}");
            Array::read(&file(&header, &[0; 8])).map(|array| array.element)
        };
        assert_eq!(read("'<i2'", "False", "(2, 2)"), Ok(ElementType::S16));
        assert_eq!(read("'<f8'", "False", "()"), Ok(ElementType::F64));
        assert!(read("'<i2'", "True", "(2, 2)").unwrap_err().contains("Fortran"));
        assert!(read("'>i2'", "False", "(4,)").unwrap_err().contains(">i2"));
        assert!(read("[('a', '<i2')]", "False", "(4,)").unwrap_err().contains("plain"));
        assert!(read("'<i2'", "False", "(4294967296, 4294967296)").unwrap_err().contains("size"));
        assert!(Array::read(MAGIC).is_err());
    }
}
