//! Tells the listener when a ptxas ends, so that it learns the PTX of cubins that are made at run time.

use std::{env, ffi::OsString};

use crate::protocol::{Event, Message};

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = report;

extern "C" fn report() {
    let (Ok(folder), Ok(program)) = (env::current_dir(), env::current_exe()) else { return };
    if !program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ptxas")) {
        return;
    }
    let words = [OsString::from(folder), program.into()].into_iter().chain(env::args_os().skip(1));
    let bytes = words.flat_map(|word| word.into_encoded_bytes().into_iter().chain([0])).collect();
    let message = Message { kind: Event::Assembled as u32, words: Vec::new(), bytes };
    // The caller may delete the files as soon as this process is gone, so it waits for the answer.
    if let Some(mut socket) = crate::connect() {
        _ = message.send(&mut socket).and_then(|()| Message::receive(&mut socket));
    }
}
