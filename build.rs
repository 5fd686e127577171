//! Generates the PTX parser, and compiles the signature table from its text form into constants.
//!
//! docs/internals/front-end.md describes the table's notation. A mistake in it fails the build.

#[allow(dead_code)]
#[path = "src/ptx/names.rs"]
mod names;

use std::{collections::HashMap, env, error::Error, fs, path::PathBuf};

use names::{Modifier, Opcode, Shape, Type};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The files of the table. Each may use the names that an earlier one defines.
const FAMILIES: [&str; 7] =
    ["common", "arithmetic", "conversion", "memory", "control", "asynchronous", "matrix"];

fn main() -> Result<()> {
    let output = PathBuf::from(env::var("OUT_DIR")?);
    println!("cargo::rerun-if-changed=lalrpop");
    lalrpop::Configuration::new().set_in_dir("lalrpop").set_out_dir(&output).process()?;

    // Relocating the tables at each start costs more than assembling a small kernel.
    if env::var("TARGET")?.ends_with("linux-gnu") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
        // This keeps the compiler's code apart from the other commands', so fewer pages are mapped.
        println!("cargo::rustc-link-arg-bins=-Wl,--sort-section=name");
        // Loading the unwinder as a shared library costs a tenth as much again.
        println!(
            "cargo::rustc-link-arg-bins=-Wl,--whole-archive,-l:libgcc_eh.a,--no-whole-archive"
        );
    }

    let mut table = Table::default();
    for family in FAMILIES {
        let path = format!("src/ptx/signatures/{family}.sig");
        println!("cargo::rerun-if-changed={path}");
        let text = fs::read_to_string(&path)?.replace("\r\n", "\n").replace("\n    ", " ");
        for entry in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            table.add(entry).map_err(|error| format!("{path}: {entry}: {error}"))?;
        }
    }
    Ok(fs::write(output.join("signatures.rs"), table.source())?)
}

/// The entries so far, as Rust expressions.
#[derive(Default)]
struct Table {
    definitions: HashMap<String, String>,
    signatures: HashMap<Opcode, Vec<String>>,
    rules: Vec<String>,
}

impl Table {
    fn add(&mut self, entry: &str) -> Result<()> {
        let entry = self.expand(entry)?;
        if let Some(definition) = entry.strip_prefix("let ") {
            let (name, text) = definition.split_once(" = ").ok_or("no `=`")?;
            let earlier = self.definitions.insert(name.into(), text.into());
            return earlier.map_or(Ok(()), |_| Err("defined twice".into()));
        }
        let (entry, needs) = entry.split_once(" @ ").unwrap_or((&entry, ""));
        let (mnemonic, operands) = entry.split_once(" : ").unwrap_or((entry, ""));
        let needs = requirement(needs)?;
        match mnemonic.split(' ').collect::<Vec<_>>()[..] {
            ["need", opcodes, ref groups @ ..] => {
                self.rules.push(rule(opcodes, groups, &format!("Some({needs})"))?);
            }
            ["never", opcodes, ref groups @ ..] => self.rules.push(rule(opcodes, groups, "None")?),
            [opcodes, ref groups @ ..] => {
                let signature = signature(groups, operands, &needs)?;
                for opcode in parse_opcodes(opcodes)? {
                    self.signatures.entry(opcode).or_default().push(signature.clone());
                }
            }
            [] => {}
        }
        Ok(())
    }

    /// Replaces each `$name` by its definition.
    fn expand(&self, entry: &str) -> Result<String> {
        let mut pieces = entry.split('$');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let end = piece.find(|letter: char| !letter.is_alphanumeric() && letter != '_');
            let (name, rest) = piece.split_at(end.unwrap_or(piece.len()));
            text += self.definitions.get(name).ok_or(format!("${name} is not defined"))?;
            text += rest;
        }
        Ok(text)
    }

    fn source(&self) -> String {
        let by_opcode = Opcode::ALL.iter().map(|opcode| slice(&self.signatures[opcode]));
        format!(
            "static SIGNATURES: &[&[Signature]] = {};\nstatic RULES: &[Rule] = {};\n",
            slice(&by_opcode.collect::<Vec<_>>()),
            slice(&self.rules)
        )
    }
}

fn slice(items: &[String]) -> String {
    format!("&[{}]", items.join(",\n"))
}

fn parse_opcodes(text: &str) -> Result<Vec<Opcode>> {
    text.split('|').map(|word| word.parse().map_err(|()| format!("no `{word}`").into())).collect()
}

fn rule(opcodes: &str, groups: &[&str], needs: &str) -> Result<String> {
    let opcodes = if opcodes == "*" { Vec::new() } else { parse_opcodes(opcodes)? };
    let opcodes = slice(&opcodes.iter().map(|one| format!("Opcode::{one:?}")).collect::<Vec<_>>());
    let (mut present, mut absent) = (Vec::new(), Vec::new());
    for group in groups {
        match group.strip_prefix('!') {
            Some(words) => absent.push(word_set(words)?),
            None => present.push(word_set(group)?),
        }
    }
    let [present, absent] = [present, absent].map(|sets| slice(&sets));
    Ok(format!(
        "Rule {{ opcodes: {opcodes}, present: {present}, absent: {absent}, needs: {needs} }}"
    ))
}

fn signature(groups: &[&str], operands: &str, needs: &str) -> Result<String> {
    let (mut modifiers, mut types, mut shapes) = (Vec::new(), Vec::new(), Vec::new());
    for group in groups {
        let (words, optional) = strip_optional(group);
        if let Some(found) = parse_shapes(words) {
            shapes = found.iter().map(|shape| format!("{shape:?}")).collect();
        } else if words.split('|').all(|word| word.parse::<Type>().is_ok()) {
            types.push(word_set(words)?);
        } else {
            modifiers
                .push(format!("Group {{ words: {}, optional: {optional} }}", word_set(words)?));
        }
    }
    let operands = operands.split_terminator(", ").map(operand).collect::<Result<Vec<_>>>()?;
    let [modifiers, types, shapes, operands] =
        [modifiers, types, shapes, operands].map(|items| slice(&items));
    Ok(format!(
        "Signature {{ modifiers: {modifiers}, types: {types}, shapes: {shapes}, \
         operands: {operands}, needs: {needs} }}"
    ))
}

fn strip_optional(text: &str) -> (&str, bool) {
    text.strip_suffix('?').map_or((text, false), |text| (text, true))
}

fn parse_shapes(words: &str) -> Option<Vec<Shape>> {
    let widths = (8..=256).step_by(8);
    let shapes: Vec<String> = if words.starts_with("m64nN") {
        widths.map(|n| words.replace('N', &n.to_string())).collect()
    } else if words.starts_with("m64nI") {
        let widths = widths.filter(|n| *n < 32 || n % 16 == 0);
        widths.map(|n| words.replace('I', &n.to_string())).collect()
    } else {
        words.split('|').map(String::from).collect()
    };
    shapes.iter().map(|shape| shape.parse().ok()).collect()
}

fn word_set(words: &str) -> Result<String> {
    let (mut types, mut modifiers) = (0u64, vec![0u64; Modifier::ALL.len().div_ceil(64)]);
    for word in words.split('|') {
        match (word.parse::<Type>(), word.parse::<Modifier>()) {
            (Ok(ty), _) => types |= 1 << ty as u32,
            (_, Ok(one)) => modifiers[one as usize / 64] |= 1 << (one as usize % 64),
            _ => return Err(format!("no `{word}`").into()),
        }
    }
    Ok(format!("WordSet {{ types: {types}, modifiers: {modifiers:?} }}"))
}

fn operand(text: &str) -> Result<String> {
    let (text, condition) = match text.split_once(" if ") {
        Some((text, words)) => (text, format!("Some(&{})", word_set(words)?)),
        None => (text, "None".into()),
    };
    let (text, optional) = strip_optional(text);
    let [mut kind, mut ty, mut count, mut values] =
        ["Source", "Fixed(Type::B32)", "Scalar", "Any"].map(String::from);
    let mut freedoms = String::from("Freedoms::empty()");
    for word in text.split(' ') {
        match word {
            "out" => kind = "Destination".into(),
            "inout" => kind = "Accumulator".into(),
            "reg" => kind = "Register".into(),
            "const" => kind = "Constant".into(),
            "[0]" | "[1]" => kind = format!("Address({})", &word[1..2]),
            "pair" | "label" | "table" | "callee" | "discard" | "texture" | "surface"
            | "tensor" | "handle" | "endpoint" => kind = capitalized(word),
            "mixed" | "loose" | "sink" | "paired" | "symbol" | "special" | "braced"
            | "negatable" | "part" | "halves" | "bytes" => {
                freedoms += &format!(".union(Freedoms::{})", word.to_uppercase())
            }
            _ if word.contains("..") => values = value_set(word)?,
            _ => {
                let (element, length) = word.split_once('*').unwrap_or((word, "scalar"));
                ty = type_rule(element)?;
                count = length.parse().map_or(capitalized(length), |n: u16| format!("Fixed({n})"));
            }
        }
    }
    Ok(format!(
        "Pattern {{ kind: Kind::{kind}, freedoms: {freedoms}, ty: TypeRule::{ty}, \
         count: Count::{count}, values: Values::{values}, optional: {optional}, \
         condition: {condition} }}"
    ))
}

fn capitalized(word: &str) -> String {
    word[..1].to_uppercase() + &word[1..]
}

fn type_rule(word: &str) -> Result<String> {
    Ok(match (word.as_bytes(), word.parse::<Type>()) {
        ([letter @ b'A'..=b'E'], _) => format!("Written({})", letter - b'A'),
        (b"2A", _) => "Doubled".into(),
        (_, Ok(ty)) => format!("Fixed(Type::{ty:?})"),
        _ => return Err(format!("no `{word}`").into()),
    })
}

fn value_set(word: &str) -> Result<String> {
    let (range, step) = word.split_once('/').unwrap_or((word, "1"));
    let (first, last) = range.split_once("..").ok_or("no `..`")?;
    Ok(match step {
        "x2" => format!("PowersOfTwo {{ first: {first}, last: {last} }}"),
        _ => format!("Range {{ first: {first}, last: {last}, step: {step} }}"),
    })
}

fn requirement(text: &str) -> Result<String> {
    let (mut major, mut minor, mut targets, mut named) = ("1", "0", "From(0)".into(), Vec::new());
    for word in text.split_whitespace() {
        let target = |number: &str, suffix: &str| {
            format!("Architecture {{ number: {number}, suffix: Suffix::{suffix} }}")
        };
        match (word.split_once('.'), word.strip_prefix("sm_")) {
            (Some(version), _) => (major, minor) = version,
            (_, Some(name)) => match name.split_at(name.len() - 1) {
                (number, "a") => named.push(target(number, "Specific")),
                (number, "f") => named.push(target(number, "Family")),
                _ => targets = format!("From({name})"),
            },
            _ if word == "lockstep" => targets = "Lockstep".into(),
            _ if word == "implied_alignment" => targets = "ImpliedAlignment".into(),
            _ => return Err(format!("no `{word}`").into()),
        }
    }
    if !named.is_empty() {
        targets = format!("Only({})", slice(&named));
    }
    Ok(format!(
        "Requirement {{ version: Version {{ major: {major}, minor: {minor} }}, \
         targets: Targets::{targets} }}"
    ))
}
