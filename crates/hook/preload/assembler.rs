//! Tells the listener when a ptxas ends, so that it learns the PTX of cubins that are made at run time.

use std::{env, ffi::OsString, sync::OnceLock};

use crate::protocol::{Event, Message};

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = remember;

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = report;

/// How this process was started, if it is a ptxas.
static COMMAND: OnceLock<Vec<u8>> = OnceLock::new();

/// ptxas cuts its arguments up in place, so they are read before it runs.
extern "C" fn remember() {
    let (Ok(folder), Ok(program)) = (env::current_dir(), env::current_exe()) else { return };
    if program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ptxas")) {
        let words =
            [OsString::from(folder), program.into()].into_iter().chain(env::args_os().skip(1));
        _ = COMMAND
            .set(words.flat_map(|word| word.into_encoded_bytes().into_iter().chain([0])).collect());
    }
}

extern "C" fn report() {
    // The caller may delete the files as soon as this process is gone, so it waits for the answer.
    if let Some(bytes) = COMMAND.get().cloned()
        && let Some(mut socket) = crate::connect()
    {
        let message = Message { kind: Event::Assembled as u32, words: Vec::new(), bytes };
        _ = message.send(&mut socket).and_then(|()| Message::receive(&mut socket));
    }
}
