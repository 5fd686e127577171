//! Tells the listener of the cubins that are made at run time, so that it learns their PTX.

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
    if !crate::is_watched() {
        return;
    }
    let (Ok(folder), Ok(program)) = (env::current_dir(), env::current_exe()) else { return };
    if program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ptxas")) {
        let words =
            [OsString::from(folder), program.into()].into_iter().chain(env::args_os().skip(1));
        _ = COMMAND
            .set(words.flat_map(|word| word.into_encoded_bytes().into_iter().chain([0])).collect());
    }
}

/// Tells of a ptxas that ends.
extern "C" fn report() {
    if let Some(bytes) = COMMAND.get().cloned() {
        tell(&Message { kind: Event::Assembled as u32, words: Vec::new(), bytes });
    }
}

/// Tells of a cubin that a library has made from these PTX modules and cubins.
pub fn report_cubin(cubin: &[u8], options: &[String], inputs: &[Vec<u8>]) {
    if crate::is_watched() {
        let options = options.join("\0");
        let parts = [cubin, options.as_bytes()].into_iter().chain(inputs.iter().map(Vec::as_slice));
        tell(&Message::of_parts(Event::Compiled as u32, parts));
    }
}

/// It waits for the answer, since the caller may at once delete the files or launch a kernel.
fn tell(message: &Message) {
    if let Some(mut socket) = crate::connect() {
        _ = message.send(&mut socket).and_then(|()| Message::receive(&mut socket));
    }
}
