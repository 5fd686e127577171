//! Names as people read them, and advice for messages about a mistyped name or a wrongly saved file.

mod names;

use std::{collections::BTreeSet, fmt::Display};

pub use names::{choose_kernels, demangled, has_part, lasting_name, readable, short_name};

/// No advice is looked for on a longer word, which nobody typed.
pub const MAX_WORD_BYTES: usize = 64;
/// How many names a message lists.
pub const MAX_LISTED: usize = 8;

/// The first of the `candidates` that is least unlike `word`, if it may be what was meant.
pub fn closest(word: &str, candidates: impl IntoIterator<Item = impl Display>) -> Option<String> {
    if word.len() > MAX_WORD_BYTES {
        return None;
    }
    let most = (word.len() / 3).max(1);
    let candidates = candidates.into_iter().map(|candidate| candidate.to_string());
    let near = candidates.filter(|it| it.len().abs_diff(word.len()) <= most && it != word);
    let measured =
        near.map(|it| (strsim::osa_distance(&it.to_lowercase(), &word.to_lowercase()), it));
    measured.filter(|one| one.0 <= most).min_by_key(|one| one.0).map(|one| one.1)
}

/// For a `name` that none of the `kernels` has: those that there are, the likeliest first.
pub fn for_kernel<'a>(name: &str, kernels: impl IntoIterator<Item = &'a str>) -> String {
    let mut kernels = Vec::from_iter(BTreeSet::from_iter(kernels));
    let meant = closest(name, &kernels);
    // A C++ kernel's own name lies within its mangled one.
    kernels.sort_by_key(|&it| (meant.as_deref() != Some(it), !it.contains(name)));
    let shown =
        Vec::from_iter(kernels.iter().take(MAX_LISTED).map(|it| it.escape_debug().to_string()));
    match kernels.len() - shown.len() {
        0 if shown.is_empty() => "it has no kernel at all".into(),
        0 => format!("it has {}", shown.join(", ")),
        more => format!("it has {} and {more} more", shown.join(", ")),
    }
}

/// The complaint about text that starts with as many NULs as UTF-16 has.
pub fn for_utf16(text: &[u8]) -> Option<&'static str> {
    let nuls = text.iter().take(16).filter(|&&byte| byte == 0).count();
    (nuls >= 4).then_some("this looks like UTF-16; save it as UTF-8")
}

/// A number with its noun: `1 block`, `2 blocks`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
