//! Rewrites ptxas's spellings as clap's: `-arch sm_90` becomes `--gpu-name=sm_90`.
//!
//! Option files are expanded and passive options are taken out on the way.

use std::{
    collections::VecDeque,
    ffi::{OsStr, OsString},
    path::Path,
};

use clap::{Arg, ArgAction, Command};
use clap_lex::OsStrExt;

use super::{
    OptionError,
    passive::{PASSIVE_OPTIONS, PassiveOption},
};
use crate::{cli::files, ptx::hints::closest};

/// Stops an option file that names itself.
const MAX_OPTION_FILES: usize = 256;

#[derive(Default)]
pub(super) struct Respelled {
    pub words: Vec<OsString>,
    pub warnings: Vec<String>,
    /// The first option that rules out generating code.
    pub refusal: Option<OptionError>,
}

pub(super) fn respell(command: &Command, words: Vec<OsString>) -> Result<Respelled, OptionError> {
    let mut pending = VecDeque::from(words);
    let mut result = Respelled::default();
    let mut inputs = Vec::new();
    let mut last_values = Vec::new();
    let mut files_read = 0;
    while let Some(word) = pending.pop_front() {
        if word == "-" || !word.starts_with("-") {
            inputs.push(word);
            continue;
        }
        let (option, value) = read_option(command, &word, &mut pending).map_err(OptionError)?;
        let long = option.long();
        if let Some(value) = &value
            && !option.accumulates()
            && redefines(&mut last_values, long, value)
        {
            result.warnings.push(format!(
                "incompatible redefinition for option '{long}', \
                 the last value of this option was used"
            ));
        }
        match (option, value) {
            (Known::Passive(option), value) => {
                let text = value.as_deref().unwrap_or_default().to_string_lossy();
                option.validate(&text).map_err(OptionError)?;
                result.refusal = result.refusal.or(option.refusal(&text).map(OptionError));
            }
            (Known::Active(_), Some(files)) if long == "options-file" => {
                expand_option_files(&files, &mut files_read, &mut pending)?;
            }
            (Known::Active(_), value) => {
                let mut word = OsString::from(format!("--{long}"));
                word.extend(value.iter().flat_map(|value| [OsStr::new("="), value]));
                result.words.push(word);
            }
        }
    }
    result.words.push("--".into());
    result.words.append(&mut inputs);
    Ok(result)
}

/// A command line as NVIDIA's ptxas is to get it.
#[derive(Default)]
pub struct Foreign {
    /// The last value of `-arch`.
    pub gpu_name: Option<String>,
    /// Without warpsmith's own options, and with those that it does not know.
    pub words: Vec<OsString>,
}

impl Foreign {
    pub fn read(words: &[OsString]) -> Result<Self, OptionError> {
        let (command, mut pending) = (super::command(), VecDeque::from(words.to_vec()));
        let (mut result, mut files_read) = (Self::default(), 0);
        while let Some(word) = pending.pop_front() {
            let (next, length) = (pending.front().cloned(), pending.len());
            let is_option = word != "-" && word.starts_with("-");
            match is_option.then(|| read_option(&command, &word, &mut pending).ok()).flatten() {
                Some((option, _)) if option.short().is_none() => continue,
                Some((option, Some(files))) if option.long() == "options-file" => {
                    expand_option_files(&files, &mut files_read, &mut pending)?;
                    continue;
                }
                Some((option, Some(name))) if option.long() == "gpu-name" => {
                    result.gpu_name = Some(name.to_string_lossy().into());
                }
                _ => {}
            }
            result.words.push(word);
            result.words.extend(next.filter(|_| pending.len() < length));
        }
        Ok(result)
    }
}

#[derive(Clone, Copy)]
enum Known<'a> {
    Active(&'a Arg),
    Passive(&'static PassiveOption),
}

impl<'a> Known<'a> {
    fn all(command: &'a Command) -> impl Iterator<Item = Self> {
        let active = command.get_arguments().filter(|option| !option.is_positional());
        active.map(Self::Active).chain(PASSIVE_OPTIONS.iter().map(Self::Passive))
    }

    /// The option spelled `name`, dashes included.
    fn find(command: &'a Command, name: &str) -> Option<Self> {
        let mut all = Self::all(command);
        match name.strip_prefix("--") {
            Some(long) => all.find(|option| option.long() == long),
            None => all.find(|option| option.short() == name.strip_prefix('-')),
        }
    }

    fn long(self) -> &'a str {
        match self {
            Self::Active(option) => option.get_long().unwrap_or_default(),
            Self::Passive(option) => option.long,
        }
    }

    fn short(self) -> Option<&'a str> {
        match self {
            Self::Active(option) => short_name(option),
            Self::Passive(option) => Some(option.short),
        }
    }

    fn takes_value(self) -> bool {
        match self {
            Self::Active(option) => option.get_action().takes_values(),
            Self::Passive(option) => option.value.is_some(),
        }
    }

    fn accumulates(self) -> bool {
        matches!(self, Self::Active(option) if matches!(option.get_action(), ArgAction::Append))
    }
}

/// The name that ptxas spells with one dash.
pub(super) fn short_name(option: &Arg) -> Option<&str> {
    option.get_all_aliases()?.first().copied()
}

/// Finds the option that `word` names, and its value, which may be the next of the `pending` words.
fn read_option<'a>(
    command: &'a Command,
    word: &OsStr,
    pending: &mut VecDeque<OsString>,
) -> Result<(Known<'a>, Option<OsString>), String> {
    let (name, attached) = split_value(command, word);
    let name = name.to_string_lossy();
    let option = Known::find(command, &name).ok_or_else(|| {
        let spellings = Known::all(command).flat_map(|option| {
            [Some(format!("--{}", option.long())), option.short().map(|short| format!("-{short}"))]
        });
        let advice = closest(&name, spellings.flatten()).map(|it| format!("; did you mean {it}?"));
        let name = name.strip_prefix("--").unwrap_or(&name[1..]);
        format!("Unknown option '-{name}'{}", advice.unwrap_or_default())
    })?;
    let value = match (option.takes_value(), attached) {
        (false, None) => None,
        (false, Some(_)) => return Err(format!("no argument expected after '{name}'")),
        (true, _) => {
            let value = attached.map(OsString::from).or_else(|| pending.pop_front());
            let value = value.filter(|value| !value.is_empty());
            Some(value.ok_or_else(|| format!("argument expected after '{name}'"))?)
        }
    };
    Ok((option, value))
}

/// Splits at `=`. Only `-O3` and `-m64` attach a value without it, and `-O` alone is `-O3`.
fn split_value<'a>(command: &Command, word: &'a OsStr) -> (&'a OsStr, Option<&'a OsStr>) {
    if let Some((name, value)) = word.split_once("=") {
        return (name, Some(value));
    }
    match word.to_str().map(|text| (text, text.split_at_checked(2))) {
        Some(("-O", _)) => (word, Some("3".as_ref())),
        Some((text, Some((name, value))))
            if (name == "-O" || name == "-m" && value.parse::<u32>().is_ok())
                && Known::find(command, text).is_none() =>
        {
            (name.as_ref(), Some(value.as_ref()))
        }
        _ => (word, None),
    }
}

/// Notes an option's value, and tells whether it had another before.
fn redefines<'a>(last_values: &mut Vec<(&'a str, OsString)>, long: &'a str, value: &OsStr) -> bool {
    match last_values.iter_mut().find(|(name, _)| *name == long) {
        Some((_, last)) => std::mem::replace(last, value.into()) != value,
        None => {
            last_values.push((long, value.into()));
            false
        }
    }
}

/// Puts the words of the `files` before the `pending` ones.
fn expand_option_files(
    files: &OsStr,
    files_read: &mut usize,
    pending: &mut VecDeque<OsString>,
) -> Result<(), OptionError> {
    let mut words = Vec::new();
    for file in files.split(",") {
        *files_read += 1;
        words.extend(read_option_file(file.as_ref(), *files_read)?);
    }
    words.into_iter().rev().for_each(|word| pending.push_front(word));
    Ok(())
}

fn read_option_file(path: &Path, files_read: usize) -> Result<Vec<OsString>, OptionError> {
    if files_read > MAX_OPTION_FILES {
        return Err(OptionError(format!("More than {MAX_OPTION_FILES} options files were read")));
    }
    let text = files::read_text(path).map_err(|error| {
        OptionError(format!("Could not open options file '{}': {error}", path.display()))
    })?;
    Ok(split_words(text.trim_start_matches('\u{feff}')))
}

/// Splits at white space outside double quotes, and drops the quotes.
fn split_words(text: &str) -> Vec<OsString> {
    let mut is_quoted = false;
    text.split(move |character: char| {
        is_quoted ^= character == '"';
        !is_quoted && character.is_ascii_whitespace()
    })
    .filter(|word| !word.is_empty())
    .map(|word| word.replace('"', "").into())
    .collect()
}
