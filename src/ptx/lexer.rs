//! PTX text to tokens.

use logos::{FilterResult, Logos};

use super::{
    Linkage, Space, Type,
    constant::{Constant, Operator},
    limits::{MAX_NAME_BYTES, MAX_NESTING, excerpt},
    syntax::{Fatal, fatal, span},
};

/// A word or a sign of PTX. A name keeps its dotted suffixes, so a mnemonic is one token.
#[derive(Logos, Clone, Copy, Debug, PartialEq)]
#[logos(error = Flaw)]
#[logos(skip r"[ \t\r\n\x0b\x0c]+")]
// Comments, and the line markers of a C preprocessor.
#[logos(skip(r"(//|#[ \t]*(line[ \t]+)?[0-9])[^\n]*", allow_greedy = true))]
#[logos(subpattern suffix = r"[a-zA-Z0-9_$]*(::[a-zA-Z0-9_]+)*")]
pub enum Token<'source> {
    #[regex(r"([a-zA-Z]|[_$%][a-zA-Z0-9_$])[a-zA-Z0-9_$]*(\.[a-zA-Z0-9_](?&suffix))*")]
    Name(&'source str),
    /// A dotted word that the grammar does not tell apart, with its dot.
    #[regex(r"\.([a-zA-Z_]|[0-9]+[dx])(?&suffix)")]
    Word(&'source str),
    /// The text between the quotes, with its escapes.
    #[regex(r#""([^"\\\n]|\\[^\n])*""#, |lexer| &lexer.slice()[1..lexer.slice().len() - 1])]
    String(&'source str),
    #[regex(r"(0[xX][0-9a-fA-F]+|0[bB][01]+|[0-9]+)U?", |lexer| integer(lexer.slice()))]
    #[token("WARP_SZ", |_| Constant::Signed(32))]
    Integer(Constant),
    #[regex(r"0[fF][0-9a-fA-F]{8}", single)]
    #[regex(r"0[dD][0-9a-fA-F]{16}", double)]
    #[regex(r"([0-9]+\.[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", decimal)]
    #[regex(r"[0-9]+[eE][+-]?[0-9]+", decimal)]
    Float(Constant),

    #[regex(r"\.(pred|[bus](8|16|32|64)|b128|f16|f16x2|f32|f64)", type_name)]
    #[regex(r"\.(texref|samplerref|surfref)", type_name)]
    Type(Type),
    #[token(".global", |_| Space::Global)]
    #[token(".const", |_| Space::Const)]
    #[token(".shared", |_| Space::Shared)]
    #[token(".local", |_| Space::Local)]
    #[token(".param", |_| Space::Param)]
    Space(Space),
    #[token(".visible", |_| Linkage::Visible)]
    #[token(".extern", |_| Linkage::Extern)]
    #[token(".weak", |_| Linkage::Weak)]
    #[token(".common", |_| Linkage::Common)]
    Linkage(Linkage),
    #[token(".v2", |_| 2)]
    #[token(".v4", |_| 4)]
    #[token(".v8", |_| 8)]
    Vector(u8),

    #[token(".address_size")]
    AddressSize,
    #[token(".alias")]
    Alias,
    #[token(".align")]
    Align,
    #[token(".attribute")]
    Attribute,
    #[token(".branchtargets")]
    BranchTargets,
    #[token(".callprototype")]
    CallPrototype,
    #[token(".calltargets")]
    CallTargets,
    #[token(".entry")]
    Entry,
    #[token(".file")]
    File,
    #[token(".func")]
    Func,
    #[token(".loc")]
    Loc,
    #[token(".loc_intermediate")]
    IntermediateLoc(&'source str),
    #[token(".nv_intermediate_source_section")]
    IntermediateSection(&'source str),
    /// Any text, up to `.source_end`.
    #[token(".source_begin", |lexer| skip_past(lexer, ".source_end"))]
    EmbeddedSource,
    #[token(".pragma")]
    Pragma,
    #[token(".ptr")]
    Ptr,
    #[token(".reg")]
    Reg,
    #[token(".section")]
    Section,
    #[token(".target")]
    Target,
    #[token(".version")]
    Version,

    /// An operator that means nothing outside constant expressions.
    #[regex(r"[*/%&^]|<<|>>|<=|>=|==|!=|&&|\|\|", |lexer| Operator::spelled(lexer.slice()))]
    Operator(Operator),
    /// Any other sign.
    #[regex(r"[-+!~|<>=?:;,@_(){}\[\]]", |lexer| lexer.slice().as_bytes()[0] as char)]
    Sign(char),

    /// The [`leading_bytes`] of an initializer, which [`Tokens`] takes in one step.
    Bytes(&'source str),

    /// Never produced: the comment is skipped.
    #[token("/*", block_comment)]
    Comment,
}

/// Why some text is not a token.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Flaw {
    #[default]
    Syntax,
    Overflow,
    UnclosedComment,
}

type Lexer<'source> = logos::Lexer<'source, Token<'source>>;

fn integer(text: &str) -> Result<Constant, Flaw> {
    let digits = text.trim_end_matches('U');
    let (radix, prefix) = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, 2),
        [b'0', b'b' | b'B', ..] => (2, 2),
        [b'0', _, ..] => (8, 1),
        _ => (10, 0),
    };
    let value =
        u64::from_str_radix(&digits[prefix..], radix).map_err(|error| match error.kind() {
            std::num::IntErrorKind::PosOverflow => Flaw::Overflow,
            _ => Flaw::Syntax,
        })?;
    Ok(match i64::try_from(value) {
        Ok(value) if digits.len() == text.len() => Constant::Signed(value),
        _ => Constant::Unsigned(value),
    })
}

fn single(lexer: &mut Lexer) -> Option<Constant> {
    u32::from_str_radix(&lexer.slice()[2..], 16).ok().map(Constant::Single)
}

fn double(lexer: &mut Lexer) -> Option<Constant> {
    u64::from_str_radix(&lexer.slice()[2..], 16).ok().map(f64::from_bits).map(Constant::Double)
}

fn decimal(lexer: &mut Lexer) -> Result<Constant, Flaw> {
    let value = lexer.slice().parse().ok().filter(|value: &f64| value.is_finite());
    value.map(Constant::Double).ok_or(Flaw::Overflow)
}

fn type_name(lexer: &mut Lexer) -> Option<Type> {
    lexer.slice()[1..].parse().ok()
}

fn skip_past(lexer: &mut Lexer, end: &str) -> bool {
    let length = lexer.remainder().find(end).map(|start| start + end.len());
    length.inspect(|&length| lexer.bump(length)).is_some()
}

fn block_comment(lexer: &mut Lexer) -> FilterResult<(), Flaw> {
    match skip_past(lexer, "*/") {
        true => FilterResult::Skip,
        false => FilterResult::Error(Flaw::UnclosedComment),
    }
}

/// The decimal bytes that `text` starts with, each with the end of the comma after it. Compilers
/// write tables of a million.
pub fn leading_bytes(text: &str) -> impl Iterator<Item = (u8, usize)> {
    let mut rest = text.as_bytes();
    std::iter::from_fn(move || {
        let digit = |letter: u8| letter - b'0';
        let (byte, after) = match *rest.trim_ascii_start() {
            [ones @ b'0'..=b'9', b',', ref after @ ..] => (digit(ones), after),
            [tens @ b'1'..=b'9', ones @ b'0'..=b'9', b',', ref after @ ..] => {
                (10 * digit(tens) + digit(ones), after)
            }
            [
                hundreds @ b'1'..=b'2',
                tens @ b'0'..=b'9',
                ones @ b'0'..=b'9',
                b',',
                ref after @ ..,
            ] => ((100 * digit(hundreds)).checked_add(10 * digit(tens) + digit(ones))?, after),
            _ => return None,
        };
        rest = after;
        Some((byte, text.len() - rest.len()))
    })
}

/// The tokens of a module with their offsets, as the parser takes them.
pub struct Tokens<'source> {
    lexer: Lexer<'source>,
    depth: usize,
    /// Whether the latest token opened the list of an initializer.
    opens_list: bool,
}

impl<'source> Tokens<'source> {
    /// Skips a byte order mark, and the NULs that end a C string that was saved whole.
    pub fn new(source: &'source str) -> Self {
        let tail = source.trim_end_matches(['\0', '\n', '\r', ' ']).len();
        let text = source[tail..].find('\0').map_or(source, |nul| &source[..tail + nul]);
        let mut lexer = Token::lexer(text);
        if text.starts_with('\u{feff}') {
            lexer.bump('\u{feff}'.len_utf8());
        }
        Self { lexer, depth: 0, opens_list: false }
    }

    #[cold]
    fn complain(&self, flaw: Flaw) -> String {
        let text = excerpt(self.lexer.slice());
        match flaw {
            Flaw::Syntax if !text.is_ascii() => "Unexpected non-ASCII character encountered".into(),
            Flaw::Syntax => format!("Parsing error near '{text}': syntax error"),
            Flaw::Overflow => format!("Constant overflow in '{text}'"),
            Flaw::UnclosedComment => "Parsing error: the comment is never closed".into(),
        }
    }
}

impl<'source> Iterator for Tokens<'source> {
    type Item = Result<(u32, Token<'source>, u32), Fatal>;

    fn next(&mut self) -> Option<Self::Item> {
        if std::mem::take(&mut self.opens_list)
            && let Some((_, length)) = leading_bytes(self.lexer.remainder()).last()
        {
            let (start, text) = (self.lexer.span().end, &self.lexer.remainder()[..length]);
            self.lexer.bump(length);
            return Some(Ok((start as u32, Token::Bytes(text), (start + length) as u32)));
        }
        let token = self.lexer.next()?;
        let (start, end) = (self.lexer.span().start as u32, self.lexer.span().end as u32);
        match token {
            Ok(Token::Sign(sign @ ('{' | '[' | '('))) => {
                self.depth += 1;
                self.opens_list =
                    sign == '{' && self.lexer.source()[..start as usize].ends_with("= ");
            }
            Ok(Token::Sign('}' | ']' | ')')) => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        let message = match token {
            Ok(Token::Name(name)) if name.len() > MAX_NAME_BYTES => {
                format!("Name is longer than the limit of {MAX_NAME_BYTES} bytes")
            }
            Ok(_) if self.depth > MAX_NESTING => {
                format!("Nesting is deeper than the limit of {MAX_NESTING} levels")
            }
            Ok(token) => return Some(Ok((start, token, end))),
            Err(flaw) => self.complain(flaw),
        };
        Some(Err(fatal(span(start, end), message)))
    }
}
