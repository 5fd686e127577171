//! The names of C++ kernels: as people read them, as they choose them, and as they last.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};

/// A few substitutions can make a name of any length, so a longer one stays mangled.
const MAX_DEMANGLED_BYTES: usize = 1 << 15;
/// The namespaces into which nvcc puts what belongs to one file. Their names go on with a hash of
/// its path, and with its name.
const PRIVATE_NAMESPACES: [&str; 2] = ["_GLOBAL__N__", "_INTERNAL_"];

/// A name as the source has it, with its parameters. Any that is not C++'s stays as it is.
pub fn demangled(name: &str) -> String {
    demangle(name, DemangleOptions::new().no_return_type()).unwrap_or_else(|| name.into())
}

/// The same without its scope, its template arguments and its parameters.
pub fn short_name(name: &str) -> String {
    let Some(whole) = demangle(name, DemangleOptions::new().no_params().no_return_type()) else {
        return name.into();
    };
    let mut depth = 0;
    let outside = String::from_iter(whole.chars().filter(|&letter| {
        depth += i32::from(letter == '<') - i32::from(letter == '>');
        depth == 0 && letter != '>'
    }));
    outside.rsplit("::").next().unwrap_or(name).into()
}

/// A name from a file, demangled and safe to print: it must not reach a terminal as control codes.
pub fn readable(name: &str) -> String {
    demangled(name).replace(char::is_control, "?")
}

/// Whether `part` is in the name, mangled or not.
pub fn has_part(name: &str, part: &str) -> bool {
    let squeezed = |text: &str| text.replace(' ', "");
    name.contains(part) || squeezed(&demangled(name)).contains(&squeezed(part))
}

/// The `kernels` that a person means by `wanted`: those that are called just that, or else all
/// that have it in their names. The error says which there are.
pub fn choose_kernels<'a>(
    wanted: &str,
    kernels: impl IntoIterator<Item = &'a str>,
) -> Result<Vec<&'a str>, String> {
    let kernels = Vec::from_iter(kernels);
    let tests: [&dyn Fn(&str) -> bool; 3] =
        [&|it| it == wanted, &|it| short_name(it) == wanted, &|it| has_part(it, wanted)];
    let passing = |test: &&dyn Fn(&str) -> bool| {
        let chosen = Vec::from_iter(kernels.iter().copied().filter(|it| test(it)));
        (!chosen.is_empty()).then_some(chosen)
    };
    tests.iter().find_map(passing).ok_or_else(|| {
        let names = Vec::from_iter(kernels.iter().map(|it| demangled(it)));
        let advice = crate::for_kernel(wanted, names.iter().map(String::as_str));
        format!("there is no kernel named '{wanted}'; {advice}")
    })
}

/// A mangled name without the hashes that change when its source file moves.
pub fn lasting_name(name: &str) -> String {
    let (mut lasting, mut rest) = (String::new(), without_static_prefix(name));
    let next = |text: &str| PRIVATE_NAMESPACES.iter().filter_map(|it| text.find(it)).min();
    while let Some(start) = next(rest) {
        let (before, from) = rest.split_at(start);
        // The digits before an identifier end in its length.
        let digits = before.len() - before.trim_end_matches(|it: char| it.is_ascii_digit()).len();
        let identifier = (2..=digits.min(3)).find_map(|count| {
            let (kept, length) = before.split_at(before.len() - count);
            let identifier = from.get(..length.parse().ok()?)?;
            Some((kept, without_hashes(identifier)?, identifier.len()))
        });
        let (kept, plain, length) = identifier.unwrap_or((before, "_".into(), 1));
        lasting.extend([kept, &plain]);
        rest = &from[length..];
    }
    lasting + rest
}

/// Turns `_INTERNAL_06bd242f_4_a_cu_1f2e3d4c` into `14_INTERNAL_a_cu`.
fn without_hashes(identifier: &str) -> Option<String> {
    let prefix = PRIVATE_NAMESPACES.iter().find(|it| identifier.starts_with(**it))?;
    let (_hash, rest) = identifier[prefix.len()..].split_once('_')?;
    let (file, _) = split_counted(rest)?;
    Some(format!("{}{prefix}{file}", prefix.len() + file.len()))
}

/// With `-rdc`, the name of a static kernel follows one that stands for its file.
fn without_static_prefix(name: &str) -> &str {
    let after_file = name.strip_prefix("__nv_static_").and_then(split_counted).map(|it| it.1);
    after_file.and_then(|it| it.strip_prefix('_')).unwrap_or(name)
}

/// Splits `4_a_cu_rest` into `a_cu` and `_rest`.
fn split_counted(text: &str) -> Option<(&str, &str)> {
    let (length, rest) = text.split_once('_')?;
    rest.split_at_checked(length.parse().ok()?)
}

fn demangle(name: &str, options: DemangleOptions) -> Option<String> {
    let name = Some(lasting_name(name)).filter(|it| it.starts_with("_Z"))?;
    let mut text = Bounded::default();
    Symbol::new(&name).ok()?.structured_demangle(&mut text, &options).ok()?;
    Some(text.0)
}

#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0 += text;
        if self.0.len() > MAX_DEMANGLED_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCAN: &str = "_ZN3cub6detail4scanINS_3SumIfEELi4EEEvPT_";

    #[test]
    fn names_read_as_in_the_source() {
        assert_eq!(demangled(SCAN), "cub::detail::scan<cub::Sum<float>, 4>(cub::Sum<float>*)");
        assert_eq!(short_name(SCAN), "scan");
        assert_eq!(demangled("__nv_static_23__06bd242f_4_n_cu__Z1fPi__Z4statPi"), "stat(int*)");
        for plain in ["triton_poi_fused_0", "f", "_Z", "9_INTERNAL_é"] {
            assert_eq!([demangled(plain), short_name(plain), lasting_name(plain)], [plain; 3]);
        }
    }

    #[test]
    fn a_name_lasts_when_its_file_moves() {
        let here = "_ZN34_GLOBAL__N__06bd242f_4_n_cu__Z1fPi4anonINS_1SEEEvPT_";
        let there = "_ZN42_GLOBAL__N__77aa0000_4_n_cu_0123abcd_123454anonINS_1SEEEvPT_";
        assert_eq!(lasting_name(here), lasting_name(there));
        assert_ne!(lasting_name(here), lasting_name(&here.replace("n_cu", "m_cu")));
        assert_eq!(short_name(there), "anon");
        let lambda = "_Z3runIZN32_INTERNAL_06bd242f_4_n_cu__Z1fPi1gEPiEUlvE_EvT_";
        assert_eq!(lasting_name(lambda), "_Z3runIZN14_INTERNAL_n_cu1gEPiEUlvE_EvT_");
    }

    #[test]
    fn a_whole_name_goes_before_a_part() {
        let choose = |wanted| choose_kernels(wanted, [SCAN, "_Z9scan_tailPi", "scan_"]);
        assert_eq!(choose("scan_").unwrap(), ["scan_"]);
        assert_eq!(choose("scan").unwrap(), [SCAN]);
        assert_eq!(choose("Sum<float>,4").unwrap(), [SCAN]);
        assert_eq!(choose("can").unwrap().len(), 3);
        assert!(choose("sort").unwrap_err().contains("scan_tail(int*)"));
    }
}
