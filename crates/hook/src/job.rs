//! What the preloaded library asks of the assembler, and the answers. Both compile this file.
//!
//! The assembler is a mirror's ptxas. It is started for one [`Job`], which it reads from its standard
//! input, and writes its [`Answer`] to its standard output.

use crate::protocol::Message;

/// The path of the assembler. Without it, the library leaves all PTX to NVIDIA's.
pub const ASSEMBLER_VARIABLE: &str = "WARPSMITH_JIT";
/// The assembler's only argument.
pub const JOB_ARGUMENT: &str = "--take-jit-job";

/// Whose assembler is being replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Nvrtc,
    JitLink,
    Driver,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    /// Says whether PTX for these architectures would be taken.
    Offer,
    /// Makes a cubin of the input, or a fatbin if there are several architectures.
    Assemble,
    /// The same, but always as a fatbin.
    AssembleFatbin,
    /// The same, unless the input has code for link-time optimization.
    AssembleUnlessLto,
    /// The caller must assemble something itself. The input says what.
    Concede,
    /// Counts a cubin of another assembler's.
    CountForeign,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub task: Task,
    pub caller: Caller,
    /// The caller's release of CUDA, major and minor.
    pub release: [u32; 2],
    /// Names such as `sm_90`.
    pub architectures: Vec<String>,
    /// ptxas's.
    pub options: Vec<String>,
    /// PTX, a fatbin, an object or a library.
    pub input: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The caller is to go on as it would without us.
    Pass,
    /// The offer is accepted.
    Accepted,
    /// The input is for link-time optimization.
    Lto,
    Assembled {
        image: Vec<u8>,
        log: String,
    },
    Refused {
        log: String,
    },
}

impl Caller {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nvrtc => "NVRTC",
            Self::JitLink => "nvJitLink",
            Self::Driver => "the driver",
        }
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

impl Job {
    pub fn message(&self) -> Message {
        let settings = [self.caller as u8, self.release[0] as u8, self.release[1] as u8];
        let architectures = self.architectures.join(",");
        let first = [&settings, architectures.as_bytes(), &self.input];
        let options = self.options.iter().map(String::as_bytes);
        Message::of_parts(self.task as u32, first.into_iter().chain(options))
    }

    pub fn of(message: &Message) -> Option<Self> {
        use {Caller::*, Task::*};
        let tasks = [Offer, Assemble, AssembleFatbin, AssembleUnlessLto, Concede, CountForeign];
        let [&[caller, major, minor], architectures, input, ref options @ ..] =
            message.parts()?[..]
        else {
            return None;
        };
        Some(Self {
            task: tasks.into_iter().find(|&it| it as u32 == message.kind)?,
            caller: [Nvrtc, JitLink, Driver].into_iter().find(|&it| it as u8 == caller)?,
            release: [major.into(), minor.into()],
            architectures: text(architectures).split_terminator(',').map(String::from).collect(),
            options: options.iter().map(|option| text(option)).collect(),
            input: input.into(),
        })
    }
}

impl Answer {
    pub fn message(&self) -> Message {
        match self {
            Self::Pass => Message::of_parts(0, []),
            Self::Accepted => Message::of_parts(1, []),
            Self::Lto => Message::of_parts(2, []),
            Self::Assembled { image, log } => Message::of_parts(3, [image, log.as_bytes()]),
            Self::Refused { log } => Message::of_parts(4, [log.as_bytes()]),
        }
    }

    pub fn of(message: &Message) -> Option<Self> {
        Some(match (message.kind, &message.parts()?[..]) {
            (0, []) => Self::Pass,
            (1, []) => Self::Accepted,
            (2, []) => Self::Lto,
            (3, &[image, log]) => Self::Assembled { image: image.into(), log: text(log) },
            (4, [log]) => Self::Refused { log: text(log) },
            _ => return None,
        })
    }
}
