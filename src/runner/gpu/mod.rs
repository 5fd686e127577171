//! The GPU as a [`Backend`].
//!
//! A kernel that faults poisons its CUDA context, and one that hangs can only be stopped by ending
//! its process. So the driver lives in a worker process. Starting it takes up to seconds, so one
//! worker serves launch after launch and is replaced only after a failure.

mod driver;

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::{ByteBuf, Bytes};

use super::{Backend, Execution, Failure, Launch};
use crate::container::Cubin;
use driver::Driver;

/// How long the driver may take to start. That does not count against a launch.
const START_LIMIT: Duration = Duration::from_secs(120);

/// The first GPU that the CUDA driver offers.
pub struct Gpu {
    worker_arguments: Vec<OsString>,
    time_limit: Duration,
    worker: Option<Worker>,
}

impl Gpu {
    /// Starts nothing yet. The running program, given `worker_arguments`, must call
    /// [`Gpu::serve`]. A launch that takes over `time_limit`, copies included, fails.
    pub fn new(worker_arguments: &[&str], time_limit: Duration) -> Self {
        let worker_arguments = worker_arguments.iter().map(OsString::from).collect();
        Self { worker_arguments, time_limit, worker: None }
    }

    /// The body of the worker process. Its standard input is a socket that carries both requests
    /// and replies, which leaves its standard output to the kernels.
    pub fn serve() -> io::Result<()> {
        let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let driver = Driver::start();
        send(&mut socket, &driver.as_ref().map(drop))?;
        let Ok(driver) = driver else { return Ok(()) };
        loop {
            let (launch, cubin): (Launch, ByteBuf) = match receive(&mut socket) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
                request => request?,
            };
            let reply = driver.execute(&launch, &cubin);
            send(&mut socket, &reply)?;
            if reply.is_err() {
                return Ok(());
            }
        }
    }
}

impl Backend for Gpu {
    fn execute(&mut self, launch: &Launch, cubin: &[u8]) -> Result<Execution, Failure> {
        // The driver trusts the sizes of the file and of the arguments, so they are checked here.
        let module = Cubin::read(cubin).map_err(|error| Failure::Invalid(error.to_string()))?;
        launch.kernel_in(&module)?;

        let mut worker = match self.worker.take() {
            Some(worker) => worker,
            None => Worker::start(&self.worker_arguments)?,
        };
        // A request that cannot be sent is noticed as a reply that does not come.
        let _ = send(&mut worker.socket, &(launch, Bytes::new(cubin)));
        let execution = worker.reply(self.time_limit)?;
        self.worker = Some(worker);
        Ok(execution)
    }
}

struct Worker {
    process: Child,
    socket: UnixStream,
}

impl Worker {
    fn start(arguments: &[OsString]) -> Result<Self, Failure> {
        let spawn = || {
            let (socket, theirs) = UnixStream::pair()?;
            let mut command = Command::new(std::env::current_exe()?);
            let process = command.args(arguments).stdin(OwnedFd::from(theirs)).spawn()?;
            io::Result::Ok(Self { process, socket })
        };
        let unavailable = |reason| Failure::Unavailable(format!("cannot use a GPU: {reason}"));
        let mut worker = spawn().map_err(|error| unavailable(error.to_string()))?;
        worker.reply::<()>(START_LIMIT).map_err(|failure| unavailable(failure.to_string()))?;
        Ok(worker)
    }

    fn reply<T: DeserializeOwned>(&mut self, time_limit: Duration) -> Result<T, Failure> {
        let timed = self.socket.set_read_timeout(Some(time_limit));
        timed.and_then(|()| receive(&mut self.socket)).unwrap_or_else(|error| {
            // The worker may be stuck in a kernel, and would never see its socket close.
            let _ = self.process.kill();
            Err(Failure::Fault(match error.kind() {
                io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
                    format!("no result in {} s", time_limit.as_secs_f64())
                }
                _ => "the driver's process died".into(),
            }))
        })
    }
}

impl Drop for Worker {
    /// Lets the worker end by itself, so that what its kernels printed is flushed.
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        let _ = self.process.wait();
    }
}

fn send(socket: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_stdvec(message).map_err(io::Error::other)?;
    socket.write_all(&bytes.len().to_le_bytes())?;
    socket.write_all(&bytes)
}

fn receive<T: DeserializeOwned>(socket: &mut UnixStream) -> io::Result<T> {
    let mut length = [0; size_of::<usize>()];
    socket.read_exact(&mut length)?;
    let mut bytes = vec![0; usize::from_le_bytes(length)];
    socket.read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}
