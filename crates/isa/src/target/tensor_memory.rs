//! The size of tensor memory, and the record that a block keeps of its share.

pub const LANES: u32 = 128;
pub const COLUMNS: u32 = 512;
/// Columns are allocated in units of 32.
pub const COLUMN_SHIFT: u32 = 5;

/// The offsets in the record that follows the system's own bytes of shared memory. The driver sets it
/// up before the kernel, and traps if columns are left in it.
#[derive(Clone, Copy)]
pub struct Record {
    /// A byte, which is set once the block has given up its right to allocate.
    pub phase: u32,
    /// A bit for each unit that the block holds.
    pub used: u32,
    /// A bit for each unit that starts an allocation. Without a word of their own, these are the
    /// upper half of the others'.
    pub starts: Option<u32>,
    /// The mbarrier at which the blocks of a pair meet, and the parity to wait for there.
    pub barrier: u32,
    pub parity: u32,
    /// The name, offset and size of each of its symbols, and of those that only a pair has.
    symbols: [&'static [(&'static str, u32, u32)]; 2],
    /// The driver's code that sets it up for one block, and for a pair.
    fragments: [&'static [u32]; 2],
}

impl Record {
    pub const CUDA_12: Self = Self {
        phase: 0,
        used: 0x10,
        starts: None,
        barrier: 0x18,
        parity: 0x20,
        symbols: [
            &[
                ("allocation_phase", 0, 1),
                ("devtool_atexit_pc", 0x8, 8),
                ("allocation_mask", 0x10, 4),
            ],
            &[
                ("tmem_allocation_pipeline_mbarrier", 0x18, 8),
                ("tmem_allocation_pipeline_mbarrier_parity", 0x20, 4),
            ],
        ],
        fragments: [&[4], &[4, 5]],
    };
    pub const CUDA_13: Self = Self {
        phase: 0x1c,
        used: 0x14,
        starts: Some(0x18),
        barrier: 0x8,
        parity: 0x10,
        symbols: [&[("tcgen05_partition", 0, 0x20)], &[]],
        fragments: [&[6], &[7]],
    };

    pub fn symbols(&self, is_pair: bool) -> impl Iterator<Item = (&'static str, u32, u32)> {
        self.symbols[..=usize::from(is_pair)].iter().copied().flatten().copied()
    }

    pub fn bytes(&self, is_pair: bool) -> u32 {
        self.symbols(is_pair).map(|(_, offset, size)| offset + size).max().unwrap_or(0)
    }

    pub fn fragments(&self, is_pair: bool) -> &'static [u32] {
        self.fragments[usize::from(is_pair)]
    }
}

impl Default for Record {
    fn default() -> Self {
        Self::CUDA_13
    }
}
