//! Runs the parser that LALRPOP generates, and helps its actions.

use std::fmt::Display;

use lalrpop_util::{ParseError, lalrpop_mod};

use super::{
    check::Checker,
    hints,
    lexer::{Token, Tokens},
    limits::excerpt,
    syntax::{Fatal, Name, fatal, span},
};
use crate::Architecture;

lalrpop_mod!(
    #[allow(clippy::all)]
    grammar,
    "/ptx.rs"
);

type Error<'source> = ParseError<u32, Token<'source>, Fatal>;

/// Hands each top-level item to `checker` as soon as it is read, so only one is in memory.
pub fn parse<'source>(
    source: &'source str,
    later_starts: &[usize],
    checker: &mut Checker<'source>,
) -> Result<(), Fatal> {
    let (starts, ends) = ([0].iter().chain(later_starts), later_starts.iter().copied());
    for (&start, end) in starts.zip(ends.chain([source.len()])) {
        require_version(&source[start..end], start as u32)?;
    }
    let word = |start: u32, end: u32| Name {
        text: &source[start as usize..end as usize],
        span: span(start, end),
    };
    grammar::ModuleParser::new().parse(checker, Tokens::new(source)).map_err(|error| match error {
        ParseError::User { error } => error,
        ParseError::UnrecognizedToken { token: (start, _, end), expected } => {
            let hint = hints::for_syntax(source, start, &expected);
            unexpected(word(start, end)).with_hint(hint).into()
        }
        ParseError::ExtraToken { token: (start, _, end) } => unexpected(word(start, end)),
        ParseError::UnrecognizedEof { .. } | ParseError::InvalidToken { .. } => {
            let end = source.len() as u32;
            fatal(span(end, end), "Parsing error near '': syntax error at the end of the file")
                .with_hint(hints::for_syntax(source, end, &[]))
                .into()
        }
    })
}

/// `source` is one module, which lies at `origin` in the whole text.
fn require_version(source: &str, origin: u32) -> Result<(), Fatal> {
    let mut tokens = Tokens::new(source).map_while(Result::ok);
    let blamed = match tokens.next() {
        Some((_, Token::Version, _)) => return Ok(()),
        // ptxas notices only once it has read the whole `.target`.
        Some((_, Token::Target, _)) => {
            tokens.find(|(_, token, _)| !matches!(token, Token::Name(_) | Token::Sign(',')))
        }
        first => first,
    };
    let start = origin + blamed.map_or(0, |(start, ..)| start);
    let message = "Missing .version directive at start of file";
    if let Some(kind) = hints::other_kind_of_file(source) {
        return Err(fatal(span(start, start), format!("{message}: {kind}")));
    }
    let advice = "a module starts with lines such as '.version 8.0' and '.target sm_90'".into();
    let hint = crate::Hint { span: None, advice };
    Err(fatal(span(start, start), message).with_hint(Some(hint)).into())
}

/// The architecture on a module's `.target` line, without a look at the rest.
pub fn target_of(source: &str) -> Option<Architecture> {
    let tokens = Tokens::new(source).map_while(Result::ok).map(|(_, token, _)| token);
    let mut line = tokens.skip_while(|token| !matches!(token, Token::Target));
    line.find_map(|token| match token {
        Token::Name(name) => name.replace("compute_", "sm_").parse().ok(),
        _ => None,
    })
}

pub(super) fn unexpected(word: Name) -> Fatal {
    fatal(word.span, format!("Parsing error near '{}': syntax error", excerpt(word.text)))
}

/// Makes the failure of an action a diagnostic about the text at `start`.
fn at<'source, T>(start: u32, result: Result<T, impl Display>) -> Result<T, Error<'source>> {
    result.map_err(|error| fatal(span(start, start), error.to_string()).into())
}

fn small<'source>(start: u32, value: u64) -> Result<u32, Error<'source>> {
    at(start, u32::try_from(value).map_err(|_| "Constant overflow: the limit here is 32 bits"))
}

/// Requires a word that is a keyword in this place alone.
fn keyword<'source>(word: Name, expected: &str) -> Result<(), Error<'source>> {
    if word.text == expected { Ok(()) } else { Err(unexpected(word).into()) }
}

/// The byte that a mask such as `0xff00` selects.
fn masked_byte(mask: u64) -> Result<u8, &'static str> {
    (0..8).find(|byte| mask == 0xff << (8 * byte)).ok_or("A mask must select one whole byte")
}

fn pushed<T>(mut list: Vec<T>, last: T) -> Vec<T> {
    list.push(last);
    list
}
