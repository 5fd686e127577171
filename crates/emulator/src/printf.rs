//! C's `printf`, with its arguments in a thread's memory, each aligned to its size.

use std::{iter::Peekable, str::Chars};

use crate::Trap;

/// A wider field, or a greater precision, is cut to this.
const MAX_FIELD: usize = 4096;
const DEFAULT_PRECISION: usize = 6;

pub trait Memory {
    fn load(&mut self, address: u64, size: usize) -> Result<u64, Trap>;

    fn string(&mut self, address: u64) -> Result<String, Trap> {
        let mut bytes = Vec::new();
        while let byte @ 1.. = self.load(address.wrapping_add(bytes.len() as u64), 1)? as u8 {
            bytes.push(byte);
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// Gives the text, and the number of arguments that it took.
pub fn format(
    format: &str,
    arguments: u64,
    memory: &mut impl Memory,
) -> Result<(String, u64), Trap> {
    let mut printer =
        Printer { format: format.chars().peekable(), memory, next: arguments, count: 0 };
    let mut text = String::new();
    while let Some(symbol) = printer.format.next() {
        if symbol != '%' || printer.format.next_if_eq(&'%').is_some() {
            text.push(symbol);
        } else {
            text += &printer.conversion()?;
        }
    }
    Ok((text, printer.count))
}

struct Printer<'a, M> {
    format: Peekable<Chars<'a>>,
    memory: &'a mut M,
    next: u64,
    count: u64,
}

impl<M: Memory> Printer<'_, M> {
    fn argument(&mut self, size: usize) -> Result<u64, Trap> {
        let address = self.next.wrapping_add(size as u64 - 1) & !(size as u64 - 1);
        self.next = address.wrapping_add(size as u64);
        self.count += 1;
        self.memory.load(address, size)
    }

    fn take(&mut self, symbols: &str) -> String {
        std::iter::from_fn(|| self.format.next_if(|&symbol| symbols.contains(symbol))).collect()
    }

    fn number(&mut self) -> Result<i32, Trap> {
        match self.format.next_if_eq(&'*') {
            Some(_) => Ok(self.argument(4)? as i32),
            None => Ok(self.take("0123456789").parse().unwrap_or(0)),
        }
    }

    /// Formats what follows a `%`.
    fn conversion(&mut self) -> Result<String, Trap> {
        let flags = self.take("-+ #0");
        let width = self.number()?;
        let precision = match self.format.next_if_eq(&'.') {
            Some(_) => usize::try_from(self.number()?).ok().map(|it| it.min(MAX_FIELD)),
            None => None,
        };
        let length = self.take("hlzjt");
        let kind = self.format.next().unwrap_or('%');
        let positive_sign = ["+", " "].into_iter().find(|&sign| flags.contains(sign)).unwrap_or("");
        let sign = |is_negative| if is_negative { "-" } else { positive_sign };
        let mut may_pad_with_zeros = flags.contains('0');

        let (prefix, body) = match kind.to_ascii_lowercase() {
            'd' | 'i' | 'u' | 'o' | 'x' => {
                let (size, bits) = match length.as_str() {
                    "hh" => (4, 8),
                    "h" => (4, 16),
                    "" => (4, 32),
                    _ => (8, 64),
                };
                let high = self.argument(size)? << (64 - bits);
                let (signed, unsigned) = (high as i64 >> (64 - bits), high >> (64 - bits));
                let marker = |text| if flags.contains('#') && unsigned != 0 { text } else { "" };
                let (prefix, digits) = match kind {
                    'd' | 'i' => (sign(signed < 0), signed.unsigned_abs().to_string()),
                    'u' => ("", unsigned.to_string()),
                    'o' => (marker("0"), format!("{unsigned:o}")),
                    _ => (marker("0x"), format!("{unsigned:x}")),
                };
                may_pad_with_zeros &= precision.is_none();
                (prefix, format!("{:0>1$}", digits.trim_start_matches('0'), precision.unwrap_or(1)))
            }
            style @ ('f' | 'e' | 'g') => {
                let value = f64::from_bits(self.argument(8)?);
                may_pad_with_zeros &= value.is_finite();
                let precision = precision.unwrap_or(DEFAULT_PRECISION);
                let body = float(value.abs(), style, precision, flags.contains('#'));
                (sign(value.is_sign_negative()), body)
            }
            'p' => ("0x", format!("{:x}", self.argument(8)?)),
            'c' => ("", char::from(self.argument(4)? as u8).into()),
            's' => match self.argument(8)? {
                0 => ("", "(null)".into()),
                address => {
                    let text = self.memory.string(address)?;
                    ("", text.chars().take(precision.unwrap_or(usize::MAX)).collect())
                }
            },
            _ => return Err(Trap::Unmodelled(format!("printf's %{kind}"))),
        };
        let field = (width.unsigned_abs() as usize).min(MAX_FIELD);
        let text = if flags.contains('-') || width < 0 {
            format!("{:<field$}", format!("{prefix}{body}"))
        } else if may_pad_with_zeros {
            format!("{prefix}{body:0>0$}", field.saturating_sub(prefix.len()))
        } else {
            format!("{:>field$}", format!("{prefix}{body}"))
        };
        Ok(if kind.is_ascii_uppercase() { text.to_ascii_uppercase() } else { text })
    }
}

/// A magnitude in the style of `%f`, `%e` or `%g`.
fn float(value: f64, style: char, precision: usize, keeps_zeros: bool) -> String {
    if !value.is_finite() {
        return value.to_string().to_ascii_lowercase();
    }
    let places = if style == 'g' { precision.max(1) - 1 } else { precision };
    let scientific = format!("{value:.places$e}");
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    let exponent: isize = exponent.parse().unwrap_or(0);
    let (digits, suffix) = match style {
        'f' => (format!("{value:.places$}"), String::new()),
        'g' if (-4..=places as isize).contains(&exponent) => {
            (format!("{value:.0$}", places.saturating_add_signed(-exponent)), String::new())
        }
        _ => (mantissa.into(), format!("e{exponent:+03}")),
    };
    if style == 'g' && !keeps_zeros && digits.contains('.') {
        return digits.trim_end_matches('0').trim_end_matches('.').to_owned() + &suffix;
    }
    digits + &suffix
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::from_bytes;

    impl Memory for Vec<u8> {
        fn load(&mut self, address: u64, size: usize) -> Result<u64, Trap> {
            Ok(from_bytes(&self[address as usize..][..size]) as u64)
        }
    }

    fn print(text: &str, words: &[u64]) -> String {
        let mut memory = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
        format(text, 0, &mut memory).unwrap().0
    }

    #[test]
    fn integers_are_aligned_to_their_size() {
        let words = [0xff_ffff_fffb, 7, u64::MAX];
        assert_eq!(print("%05d %#X %-3u| %lld%%", &words), "-0005 0XFF 7  | -1%");
    }

    #[test]
    fn floats_follow_c() {
        let words = [1.5, -1234.5678, 0.0001, 1e10, f64::INFINITY].map(f64::to_bits);
        assert_eq!(print("%6.2f %e %g %g %+f", &words), "  1.50 -1.234568e+03 0.0001 1e+10 +inf");
    }

    #[test]
    fn strings_are_fetched_from_memory() {
        assert_eq!(print("[%5.2s]", &[8, u64::from_le_bytes(*b"warp\0\0\0\0")]), "[   wa]");
    }
}
