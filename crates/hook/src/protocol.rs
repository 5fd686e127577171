//! What the preloaded library and its listener say to each other. Both compile this file.

use std::io::{self, Read, Write};

/// The path of the listener's socket.
pub const SOCKET_VARIABLE: &str = "WARPSMITH_HOOK";

/// A number that says what it is, some words and some bytes.
#[derive(Debug, Default)]
pub struct Message {
    /// An [`Event`], a [`Request`], or in a reply the driver's status, which is zero for success.
    pub kind: u32,
    pub words: Vec<u64>,
    pub bytes: Vec<u8>,
}

/// What the library begins a conversation with.
pub enum Event {
    /// The words are a [`Launch`], and the bytes are the kernel's name.
    Launch,
    /// A ptxas has ended. The bytes are its folder, its path and its arguments, each before a NUL.
    Assembled,
    /// A library has made a cubin. The [parts](Message::parts) are the cubin, ptxas's options with
    /// NULs between them, and each PTX module and cubin that it was made from.
    Compiled,
}

/// What the listener can ask during a launch. Each but the last two has a reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Request {
    /// The cubin, fatbin or PTX that the kernel was loaded from.
    Image,
    /// Given their sizes and offsets in pairs, the bytes of all the arguments.
    Arguments,
    /// The text of `/proc/self/maps`.
    Mappings,
    /// Given addresses, the start and the size of each allocation that has any of them.
    Allocations,
    /// Given an address and a size, the bytes there.
    Memory,
    /// Given a name, the address and the size of that variable of the module.
    Variable,
    /// Given a handle and whether it is a surface's, the driver's descriptions of its resource, its
    /// sampling and its array. They have [`DESCRIPTION_BYTES`] each.
    Texture,
    /// Given an array, the bytes of a row, its rows and its planes, its texels.
    Texels,
    /// Waits until the launch's stream is idle, for no more than the given milliseconds.
    Settle,
    /// Makes the launch.
    Launch,
    /// Ends the conversation. The launch is made, if it has not been.
    Done,
    /// The same, and no later launch of this kernel is of interest.
    DoneForGood,
}

/// More than any of the driver's descriptions has.
pub const DESCRIPTION_BYTES: usize = 256;

impl Request {
    pub fn of(kind: u32) -> Option<Self> {
        use Request::*;
        let all = [
            Image,
            Arguments,
            Mappings,
            Allocations,
            Memory,
            Variable,
            Texture,
            Texels,
            Settle,
            Launch,
            Done,
            DoneForGood,
        ];
        all.into_iter().find(|&request| request as u32 == kind)
    }
}

/// A launch, as the program asks for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// All zeros if the launch names none.
    pub cluster: [u32; 3],
    pub shared: u32,
    pub is_cooperative: bool,
    /// Whether it becomes a node of a graph, and does not run now.
    pub is_in_graph: bool,
    /// The GPU's, as in 90.
    pub architecture: u32,
    /// Tells apart the images of one process. It is zero if the image was not seen being loaded.
    pub image: u32,
}

impl Launch {
    pub fn words(self) -> Vec<u64> {
        let rest = [
            self.shared,
            self.is_cooperative.into(),
            self.is_in_graph.into(),
            self.architecture,
            self.image,
        ];
        [&self.grid[..], &self.block, &self.cluster, &rest]
            .concat()
            .into_iter()
            .map(u64::from)
            .collect()
    }

    pub fn from_words(words: &[u64]) -> Option<Self> {
        let words = Vec::from_iter(words.iter().map(|&word| word as u32));
        let (&[grid, block, cluster], &[shared, cooperative, in_graph, architecture, image]) =
            (words.get(..9)?.as_chunks().0, &words[9..])
        else {
            return None;
        };
        Some(Self {
            grid,
            block,
            cluster,
            shared,
            is_cooperative: cooperative != 0,
            is_in_graph: in_graph != 0,
            architecture,
            image,
        })
    }
}

impl Message {
    /// One whose words are the sizes of the parts of its bytes.
    pub fn of_parts<'a>(kind: u32, parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let parts = Vec::from_iter(parts);
        Self {
            kind,
            words: parts.iter().map(|it| it.len() as u64).collect(),
            bytes: parts.concat(),
        }
    }

    pub fn parts(&self) -> Option<Vec<&[u8]>> {
        let mut rest = &self.bytes[..];
        self.words.iter().map(|&size| rest.split_off(..size as usize)).collect()
    }

    pub fn send(&self, to: &mut impl Write) -> io::Result<()> {
        let head = [self.kind.into(), self.words.len() as u64, self.bytes.len() as u64];
        let words = head.iter().chain(&self.words);
        to.write_all(&Vec::from_iter(words.flat_map(|word| word.to_le_bytes())))?;
        to.write_all(&self.bytes)
    }

    pub fn receive(from: &mut impl Read) -> io::Result<Self> {
        let mut read = |count: u64| {
            let mut bytes = vec![0; count as usize];
            from.read_exact(&mut bytes).map(|()| bytes)
        };
        let words = |bytes: Vec<u8>| {
            Vec::from_iter(bytes.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)))
        };
        let head = words(read(3 * 8)?);
        Ok(Self { kind: head[0] as u32, words: words(read(8 * head[1])?), bytes: read(head[2])? })
    }
}
