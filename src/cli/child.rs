//! Runs a command of the user's, as a shell would.

use std::{
    io::{self, Write},
    os::unix::process::ExitStatusExt,
    process::{Command, ExitStatus},
    sync::Arc,
};

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::{
    consts::{SIGCHLD, SIGINT, SIGQUIT, SIGTERM},
    iterator::Signals,
};

/// The statuses of a shell for a command that cannot be started, and what it adds to a signal.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;
const SIGNALLED: i32 = 128;

/// Gives its status. If it cannot be started, `program` says why and the status is an error.
pub fn run(command: &mut Command, program: &str) -> Result<u8, u8> {
    match run_to_end(command) {
        Ok(status) => {
            Ok(status.code().unwrap_or_else(|| SIGNALLED + status.signal().unwrap_or(0)) as u8)
        }
        Err(error) => {
            _ = writeln!(
                io::stderr(),
                "{program}: cannot run {}: {error}",
                command.get_program().display()
            );
            Err(if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE })
        }
    }
}

/// The command decides what a signal means. Those of the terminal reach it anyway, and a request
/// to end is passed on.
fn run_to_end(command: &mut Command) -> io::Result<ExitStatus> {
    let mut signals = Signals::new([SIGINT, SIGQUIT, SIGTERM, SIGCHLD])?;
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            // Once a signal has been caught it stays caught, and what follows must be interruptible.
            for signal in [SIGINT, SIGQUIT, SIGTERM] {
                signal_hook::flag::register_conditional_default(signal, Arc::new(true.into()))?;
            }
            return Ok(status);
        }
        for _ in signals.wait().filter(|&signal| signal == SIGTERM) {
            kill_process(Pid::from_child(&child), Signal::TERM)?;
        }
    }
}
