//! The memory of a launch, and what must be true of it afterwards.

use serde::{Deserialize, Serialize};

use crate::{ElementType, Failure, Tolerance};

/// An allocation in global memory, or a variable of the module.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Buffer {
    pub name: String,
    pub element: ElementType,
    /// In bytes.
    pub size: usize,
    /// The bytes that are repeated to fill the buffer. With none, it starts as zeros.
    #[serde(with = "serde_bytes")]
    pub pattern: Vec<u8>,
    pub role: Role,
    /// Whether it is the start of the module's variable of that name. Without a pattern, that keeps
    /// its initializer.
    pub is_variable: bool,
    /// Its address in the program that it was recorded from. See [`Relocation`](super::Relocation).
    pub recorded_at: Option<u64>,
}

/// What must be true of a [`Buffer`] after the launch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// It has not changed.
    Input,
    /// Nothing.
    Scratch,
    /// It matches `expected`, where that is known.
    Output {
        #[serde(with = "serde_bytes")]
        expected: Option<Vec<u8>>,
        tolerance: Option<Tolerance>,
    },
}

impl Buffer {
    /// An allocation that starts as `pattern`, repeated.
    pub fn new(
        name: impl Into<String>,
        element: ElementType,
        size: usize,
        pattern: Vec<u8>,
        role: Role,
    ) -> Self {
        Self {
            name: name.into(),
            element,
            size,
            pattern,
            role,
            is_variable: false,
            recorded_at: None,
        }
    }

    /// A buffer that starts as `contents` and must not change.
    pub fn input(name: impl Into<String>, element: ElementType, contents: Vec<u8>) -> Self {
        Self::new(name, element, contents.len(), contents, Role::Input)
    }

    /// A buffer that starts as zeros and must end as `expected`, bit for bit.
    pub fn output(name: impl Into<String>, element: ElementType, expected: Vec<u8>) -> Self {
        let size = expected.len();
        let role = Role::Output { expected: Some(expected), tolerance: None };
        Self::new(name, element, size, Vec::new(), role)
    }

    /// Whether it is a variable that the launch does not set.
    pub fn keeps_initializer(&self) -> bool {
        self.is_variable && self.pattern.is_empty()
    }

    /// What it must hold afterwards, if it is an output and that is known.
    pub fn expected(&self) -> Option<&[u8]> {
        match &self.role {
            Role::Output { expected, .. } => expected.as_deref(),
            Role::Input | Role::Scratch => None,
        }
    }

    /// Compares two contents of an output, within its tolerance.
    pub(crate) fn compare(&self, got: &[u8], want: &[u8]) -> Result<(), Failure> {
        let tolerance = match self.role {
            Role::Output { tolerance, .. } => tolerance,
            Role::Input | Role::Scratch => None,
        };
        let difference = self.element.difference(got, want, tolerance);
        difference.map_or(Ok(()), |difference| {
            Err(Failure::Wrong { buffer: self.name.clone(), difference })
        })
    }

    /// What the buffer holds before the launch.
    pub fn contents(&self) -> Vec<u8> {
        if self.pattern.is_empty() {
            return vec![0; self.size];
        }
        let mut contents = self.pattern.repeat(self.size.div_ceil(self.pattern.len()));
        contents.truncate(self.size);
        contents
    }
}
