//! Advice for the commonest mistakes. It is worked out only once there is an error.

pub use warpsmith_hints::*;

use super::{
    Modifier, Opcode, Type,
    lexer::{Token, Tokens},
};
use crate::{Span, diagnostic::Hint};

/// More tokens than this that could come next are no help.
const MAX_EXPECTED: usize = 4;

/// The special registers that people write by hand, and CUDA's names for some.
const SPECIAL_REGISTERS: [&str; 11] = [
    "%tid",
    "%ntid",
    "%ctaid",
    "%nctaid",
    "%laneid",
    "%warpid",
    "%smid",
    "%clock",
    "%clock64",
    "%clusterid",
    "%globaltimer",
];
const CUDA_NAMES: [(&str, &str); 4] =
    [("threadIdx", "%tid"), ("blockDim", "%ntid"), ("blockIdx", "%ctaid"), ("gridDim", "%nctaid")];

/// Advice on `word`, which stands somewhere in `within`.
pub(super) fn about(word: &str, source: &str, within: Span, advice: String) -> Hint {
    let text = &source[within.start as usize..within.end as usize];
    let is_inside_word = |letter: char| letter.is_ascii_alphanumeric() || "_$%".contains(letter);
    let stands_alone = |&offset: &usize| {
        !text[..offset].ends_with(is_inside_word)
            && !text[offset + word.len()..].starts_with(is_inside_word)
    };
    let offset = text.match_indices(word).map(|(offset, _)| offset).find(stands_alone);
    let start = offset.map(|offset| within.start + offset as u32);
    Hint { span: start.map(|start| Span { start, end: start + word.len() as u32 }), advice }
}

/// For a name that is not among the `declared` ones, which come with the `N` of `name<N>`.
pub(super) fn for_symbol<'a>(
    name: &str,
    declared: impl Iterator<Item = (&'a str, Option<u32>)> + Clone,
) -> String {
    let prefix = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let number = &name[prefix.len()..];
    let (stem, component) = name.split_at(name.find('.').unwrap_or(name.len()));
    let cuda_name = CUDA_NAMES.iter().find(|pair| pair.0 == stem.trim_start_matches('%'));
    let names = declared.clone().filter(|one| one.0.len() <= MAX_WORD_BYTES);
    let names = names.map(|(name, count)| format!("{name}{}", count.map_or("", |_| number)));
    let specials = SPECIAL_REGISTERS.iter().map(|special| format!("{special}{component}"));
    if let Some(count) = declared.filter(|one| one.0 == prefix).find_map(|one| one.1) {
        format!("'{prefix}<{count}>' declares {prefix}0 to {prefix}{}", count.saturating_sub(1))
    } else if prefix == "%" {
        "this looks like an operand of inline assembly that was never replaced".into()
    } else if let Some((_, register)) = cuda_name {
        format!("PTX calls it '{register}{component}'")
    } else if let Some(meant) = closest(name, names.chain(specials)) {
        format!("did you mean '{meant}'?")
    } else {
        "declare it first, in this scope or one around it".into()
    }
}

pub(super) fn for_opcode(word: &str) -> Option<String> {
    closest(word, Opcode::ALL).map(|meant| format!("did you mean '{meant}'?"))
}

/// Of the words that are nearly `word`, one that makes `mnemonic` valid.
pub(super) fn for_modifier(word: &str, mnemonic: &str) -> Option<String> {
    let mends = |candidate: &String| {
        let words = mnemonic.split('.').map(|it| if it == word { candidate } else { it });
        let mended = Vec::from_iter(words).join(".").parse::<super::signatures::Mnemonic>();
        mended.is_ok_and(|mended| mended.forms().is_ok())
    };
    let (types, modifiers) = (Type::ALL.iter(), Modifier::ALL.iter());
    let words = types.map(Type::to_string).chain(modifiers.map(Modifier::to_string));
    let near = words.filter(|it| closest(word, [it]).is_some());
    closest(word, near.filter(mends)).map(|meant| format!("did you mean '.{meant}'?"))
}

/// For a token at `start` where the grammar takes only the `expected` ones, which are in quotes.
pub(super) fn for_syntax(source: &str, start: u32, expected: &[String]) -> Option<Hint> {
    let expected = Vec::from_iter(expected.iter().map(|token| token.trim_matches('"')));
    let earlier = Tokens::new(&source[..start as usize]).map_while(Result::ok);
    let previous_end = earlier.last().map_or(0, |(_, _, end): (_, Token, _)| end);
    let starts_line = source[previous_end as usize..start as usize].contains('\n');
    let here = |advice: &str| {
        Some(Hint {
            span: Some(Span { start: previous_end, end: previous_end }),
            advice: advice.into(),
        })
    };
    if start as usize == source.len() {
        here("the file ends here, in the middle of something; is it cut short?")
    } else if expected.contains(&";") && starts_line {
        here("a ';' may be missing here")
    } else if expected.contains(&",") && expected.contains(&";") {
        here("a ',' or a ';' may be missing here")
    } else {
        let advice = format!("expected '{}'", expected.join("' or '"));
        (1..=MAX_EXPECTED).contains(&expected.len()).then_some(Hint { span: None, advice })
    }
}

/// What a file that does not start as a module does seems to be instead.
pub(super) fn other_kind_of_file(source: &str) -> Option<&'static str> {
    // A fatbin's first bytes, of which two are no UTF-8.
    const FATBIN: &str = "P\u{fffd}U\u{fffd}";
    const CUDA_WORDS: [&str; 3] = ["__global__", "__device__", "#include"];
    if source.starts_with("\x7fELF") || source.starts_with(FATBIN) {
        Some("this is machine code; 'warpsmith dis' lists it")
    } else if let Some(complaint) = for_utf16(source.as_bytes()) {
        Some(complaint)
    } else if source.contains('\r') && !source.contains('\n') {
        Some("its lines end in CR alone; save it with LF or CRLF")
    } else if CUDA_WORDS.iter().any(|word| source.contains(word)) {
        Some("this looks like CUDA C++; 'nvcc -ptx' makes PTX of it")
    } else {
        None
    }
}
