//! Records a launch of another process, through the library that is preloaded into it.

mod memory;
mod texture;

use std::{io, os::unix::net::UnixStream};

use warpsmith_hook::{self as hook, Message, Request};

use crate::{Argument, Launch, Step};
use memory::Memory;

pub use warpsmith_hook::{LIBRARY, SOCKET_VARIABLE};

/// How long the work before a launch may take, and how long the launch itself, in milliseconds.
const SETTLING_LIMIT: u64 = 10_000;
/// The driver's status for work that has not ended.
const NOT_READY: u32 = 600;

/// Why a launch is not recorded.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Obstacle {
    #[error("launched in a graph")]
    Graph,
    #[error("over the limit on the bytes of a launch")]
    TooLarge,
    #[error("still running or waiting after {} s", SETTLING_LIMIT / 1000)]
    Unsettled,
    #[error(
        "with a texture or surface that is mipmapped, compressed or not an argument of its own"
    )]
    Texture,
    #[error("failed in the program, or refused by the driver, with error {0}")]
    Driver(u32),
    #[error("cut short by the end of the program")]
    Gone,
}

/// What a kernel's PTX says about the memory that it can reach.
#[derive(Clone, Debug, Default)]
pub struct Signature {
    pub parameters: Vec<Parameter>,
    /// The names of the variables that it uses.
    pub variables: Vec<String>,
    /// Whether it uses a texture or a surface that is not one of its parameters.
    pub has_hidden_handles: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub size: u64,
    pub alignment: u64,
    pub kind: ParameterKind,
}

impl Parameter {
    /// One that is aligned to four bytes is made of 32-bit words, of which a pair may look like an
    /// address. One that is aligned to fewer may be a packed struct.
    fn may_point(&self) -> bool {
        self.alignment != 4
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterKind {
    Bytes,
    Texture,
    Surface,
}

/// What a process tells. It waits until this is dropped.
pub enum Event {
    Launch(Pending),
    /// A ptxas has ended: its folder, its path and its arguments.
    Assembled(Vec<Vec<u8>>, Pending),
    /// A library has made a cubin: that, its options, and what it was made from.
    Compiled(Vec<Vec<u8>>, Pending),
}

/// A launch that a process is about to make.
pub struct Pending {
    socket: UnixStream,
    pub kernel: String,
    launch: hook::Launch,
    /// Whether the process is to tell of this kernel again.
    pub wants_more: bool,
}

impl Event {
    pub fn receive(mut socket: UnixStream) -> io::Result<Self> {
        let message = Message::receive(&mut socket)?;
        let launch = hook::Launch::from_words(&message.words).unwrap_or_default();
        let mut pending = Pending { socket, kernel: String::new(), launch, wants_more: false };
        Ok(if message.kind == hook::Event::Launch as u32 {
            pending.kernel = String::from_utf8_lossy(&message.bytes).into();
            Self::Launch(pending)
        } else if message.kind == hook::Event::Compiled as u32 {
            Self::Compiled(message.parts().into_iter().flatten().map(Vec::from).collect(), pending)
        } else {
            Self::Assembled(
                message.bytes.split(|&byte| byte == 0).map(Vec::from).collect(),
                pending,
            )
        })
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let request = if self.wants_more { Request::Done } else { Request::DoneForGood };
        _ = Message { kind: request as u32, ..Message::default() }.send(&mut self.socket);
    }
}

impl Pending {
    /// The number of its GPU's architecture, as in 90.
    pub fn architecture(&self) -> u16 {
        self.launch.architecture as u16
    }

    /// What tells its image from any other of any process, if that was seen being loaded.
    pub fn image_key(&self) -> Option<(i32, u32)> {
        let process = rustix::net::sockopt::socket_peercred(&self.socket).ok()?.pid;
        (self.launch.image != 0).then_some((process.as_raw_pid(), self.launch.image))
    }

    /// The cubin, fatbin or PTX that the kernel was loaded from.
    pub fn image(&mut self) -> Result<Vec<u8>, Obstacle> {
        Ok(self.ask(Request::Image, &[])?.bytes)
    }

    /// Has the launch made, and gives it with its memory before and after, if that has no more
    /// than `max_bytes`.
    pub fn record(&mut self, signature: &Signature, max_bytes: u64) -> Result<Launch, Obstacle> {
        if self.launch.is_in_graph {
            return Err(Obstacle::Graph);
        } else if signature.has_hidden_handles {
            return Err(Obstacle::Texture);
        }
        let values = self.arguments(&signature.parameters)?;
        self.ask(Request::Settle, &[SETTLING_LIMIT])?;
        let (mut memory, mut textures) = (Memory::new(self, max_bytes)?, Vec::new());
        for (value, parameter) in values.iter().zip(&signature.parameters) {
            textures.push(texture::describe(self, value, parameter.kind)?);
        }
        memory.add_variables(self, &signature.variables)?;
        let texels = textures.iter().flatten().filter_map(texture::Described::address);
        let holders = values.iter().zip(&signature.parameters).filter(|it| it.1.may_point());
        let roots = holders.flat_map(|(value, _)| memory::words(value)).chain(texels);
        memory.add_reachable(self, roots.collect())?;
        let mut arguments = Vec::new();
        for ((bytes, parameter), texture) in
            values.into_iter().zip(&signature.parameters).zip(textures)
        {
            arguments.push(match texture {
                Some(texture) => Argument::Texture(texture.place(self, &mut memory)?),
                None if parameter.may_point() => memory.argument(bytes),
                None => Argument::Bytes { bytes, pointers: Vec::new() },
            });
        }
        let buffers = memory.before_and_after(self, |pending| {
            pending.ask(Request::Launch, &[])?;
            pending.ask(Request::Settle, &[SETTLING_LIMIT]).map(drop)
        })?;
        let hook::Launch { grid, block, cluster, shared, is_cooperative, .. } = self.launch;
        let cluster = Some(cluster).filter(|&it| it != [0; 3]);
        let step = Step {
            shared,
            cluster,
            is_cooperative,
            arguments,
            ..Step::new(&self.kernel, grid, block)
        };
        Ok(Launch::of(vec![step], buffers))
    }

    fn arguments(&mut self, parameters: &[Parameter]) -> Result<Vec<Vec<u8>>, Obstacle> {
        let (mut places, mut end) = (Vec::new(), 0_u64);
        for parameter in parameters {
            let offset = end.next_multiple_of(parameter.alignment);
            places.extend([parameter.size, offset]);
            end = offset + parameter.size;
        }
        let mut bytes = self.ask(Request::Arguments, &places)?.bytes.into_iter();
        Ok(parameters.iter().map(|it| bytes.by_ref().take(it.size as usize).collect()).collect())
    }

    fn ask(&mut self, request: Request, words: &[u64]) -> Result<Message, Obstacle> {
        self.exchange(Message { kind: request as u32, words: words.into(), bytes: Vec::new() })
    }

    fn exchange(&mut self, request: Message) -> Result<Message, Obstacle> {
        let reply =
            request.send(&mut self.socket).and_then(|()| Message::receive(&mut self.socket));
        match reply.or(Err(Obstacle::Gone))? {
            reply @ Message { kind: 0, .. } => Ok(reply),
            Message { kind: NOT_READY, .. } => Err(Obstacle::Unsettled),
            Message { kind, .. } => Err(Obstacle::Driver(kind)),
        }
    }
}
