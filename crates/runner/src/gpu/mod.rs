//! The GPU as a [`Backend`].
//!
//! A kernel that faults poisons its CUDA context, and one that hangs can only be stopped by ending
//! its process. So the driver lives in a worker process. Starting it takes up to seconds, so one
//! worker serves launch after launch and is replaced only after a failure.

mod arena;
mod driver;
mod handles;
mod prepared;
mod race;

use std::{
    borrow::Cow,
    ffi::OsString,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_bytes::ByteBuf;
use warpsmith_cubin::Cubin;

use super::{Backend, Execution, Failure, Launch, Phases};
use driver::Driver;
pub use driver::driver_release;
pub use race::Standings;

/// How long the driver may take to start. That does not count against a launch.
const START_LIMIT: Duration = Duration::from_secs(120);

/// What the worker is asked to do.
#[derive(Serialize, Deserialize)]
enum Request<'a> {
    /// The reply is an [`Execution`].
    Execute(Cow<'a, Launch>, ByteBuf),
    /// The replies are `None` for each cubin that has run, and then the [`Standings`].
    Race(Cow<'a, Launch>, Vec<ByteBuf>),
}

/// The first GPU that the CUDA driver offers.
pub struct Gpu {
    /// What to start as the worker, in place of the running program.
    pub worker_program: Option<PathBuf>,
    worker_arguments: Vec<OsString>,
    time_limit: Duration,
    /// Whether what kernels print is thrown away.
    pub is_silent: bool,
    worker: Option<Worker>,
}

impl Gpu {
    /// Starts nothing yet. The running program, given `worker_arguments`, must call
    /// [`Gpu::serve`]. A launch that takes over `time_limit`, copies included, fails.
    pub fn new(worker_arguments: &[&str], time_limit: Duration) -> Self {
        let worker_arguments = worker_arguments.iter().map(OsString::from).collect();
        Self { worker_program: None, worker_arguments, time_limit, is_silent: false, worker: None }
    }

    /// The body of the worker process. Its standard input is a socket that carries both requests
    /// and replies, which leaves its standard output to the kernels.
    pub fn serve() -> io::Result<()> {
        let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let driver = Driver::start();
        send(&mut socket, &driver.as_ref().map(drop))?;
        let Ok(driver) = driver else { return Ok(()) };
        loop {
            let has_failed = match receive(&mut socket) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
                Err(error) => return Err(error),
                Ok(Request::Execute(launch, cubin)) => {
                    let reply = driver.execute(&launch, &cubin);
                    send(&mut socket, &reply).map(|()| reply.is_err())?
                }
                Ok(Request::Race(launch, cubins)) => {
                    let has_run = Ok::<Option<Standings>, Failure>(None);
                    let reply =
                        driver.race(&launch, &cubins, || _ = send(&mut socket, &has_run)).map(Some);
                    send(&mut socket, &reply).map(|()| reply.is_err())?
                }
            };
            if has_failed {
                return Ok(());
            }
        }
    }

    /// Checks each cubin's results on `launch`, and times those that are right. The first must be
    /// right. Another that faults or hangs is left out, and the race starts again without it.
    pub fn race(&mut self, launch: &Launch, cubins: &[&[u8]]) -> Result<Standings, Failure> {
        cubins.iter().try_for_each(|cubin| check_fit(launch, cubin))?;
        let (mut field, mut faults) = (Vec::from_iter(0..cubins.len()), Vec::new());
        loop {
            let entrants = field.iter().map(|&index| ByteBuf::from(cubins[index])).collect();
            let mut worker =
                self.ask(&Request::Race(Cow::Borrowed(launch), entrants), &mut Phases::default())?;
            for place in 0.. {
                match worker.reply::<Option<Standings>>(self.time_limit) {
                    Ok(None) => {}
                    Ok(Some(mut standings)) => {
                        self.worker = Some(worker);
                        standings.winner = field[standings.winner];
                        faults
                            .into_iter()
                            .for_each(|(index, fault)| standings.times.insert(index, Err(fault)));
                        return Ok(standings);
                    }
                    Err(fault) if (1..field.len()).contains(&place) => {
                        faults.push((field.remove(place), fault));
                        faults.sort_by_key(|fault| fault.0);
                        break;
                    }
                    Err(failure) => return Err(failure),
                }
            }
        }
    }

    /// Hands a request to the worker, which is the caller's to put back if all goes well.
    fn ask(&mut self, request: &Request, phases: &mut Phases) -> Result<Worker, Failure> {
        let mut worker = match self.worker.take() {
            Some(worker) => worker,
            None => phases.time("starting the driver", || Worker::start(self))?,
        };
        // A request that cannot be sent is noticed as a reply that does not come.
        let _ = send(&mut worker.socket, request);
        Ok(worker)
    }
}

impl Backend for Gpu {
    fn execute(&mut self, launch: &Launch, cubin: &[u8]) -> Result<Execution, Failure> {
        check_fit(launch, cubin)?;
        let mut phases = Phases::default();
        let mut worker =
            self.ask(&Request::Execute(Cow::Borrowed(launch), ByteBuf::from(cubin)), &mut phases)?;
        let mut execution: Execution = worker.reply(self.time_limit)?;
        self.worker = Some(worker);
        execution.phases.0.splice(..0, phases.0);
        Ok(execution)
    }
}

/// The driver trusts the sizes of the file and of the arguments, so they are checked here.
fn check_fit(launch: &Launch, cubin: &[u8]) -> Result<(), Failure> {
    let module = Cubin::read(cubin).map_err(|error| Failure::Invalid(error.to_string()))?;
    launch.kernel_in(&module).map(drop)
}

struct Worker {
    process: Child,
    socket: UnixStream,
}

impl Worker {
    fn start(gpu: &Gpu) -> Result<Self, Failure> {
        let spawn = || {
            let (socket, theirs) = UnixStream::pair()?;
            let mut command =
                Command::new(gpu.worker_program.clone().map_or_else(std::env::current_exe, Ok)?);
            command.stdout(if gpu.is_silent { Stdio::null() } else { Stdio::inherit() });
            let process =
                command.args(&gpu.worker_arguments).stdin(OwnedFd::from(theirs)).spawn()?;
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
