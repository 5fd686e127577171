//! The records of the `.nv.info` sections, which tell the driver what a kernel needs.

use warpsmith_isa::{SMALL_PARAMETER_BYTES, Target};

use crate::{
    CtaGroup, CudaRelease, Kernel, MbarrierAccess, MbarrierOperand, Parameter, PeerAccesses,
    ReadError, TensorMemory, WarpSynchronization,
    conventions::Conventions,
    image::{SymbolIndex, words_to_bytes},
};

/// What a record is about. cuobjdump's names for these start with `EIATTR_`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Attribute {
    BlockDepthInUse = 0x04,
    MaxThreads = 0x05,
    ParameterBank = 0x0a,
    Externals = 0x0f,
    RequiredThreads = 0x10,
    FrameSize = 0x11,
    StackSize = 0x12,
    TextureBank = 0x15,
    SurfaceBank = 0x16,
    Parameter = 0x17,
    ParameterSize = 0x19,
    RegisterLimit = 0x1b,
    Exits = 0x1c,
    ReconvergenceStackSize = 0x1e,
    /// Stands in for the stack size until the linker has found that.
    UnlinkedStackSize = 0x23,
    SynchronizationOffsets = 0x28,
    SynchronizationMasks = 0x29,
    WmmaInUse = 0x2b,
    HalfAtomics = 0x2e,
    RegisterCount = 0x2f,
    WarpWideOffsets = 0x31,
    IndirectBranches = 0x34,
    AmpereWorkaround = 0x35,
    Workarounds = 0x36,
    ToolkitVersion = 0x37,
    MbarrierCount = 0x38,
    MbarrierAccesses = 0x39,
    ClusterShape = 0x3d,
    ExplicitCluster = 0x3e,
    MaxClusterRank = 0x3f,
    MbarrierOperands = 0x40,
    ReservedSharedInUse = 0x41,
    UsedBytes = 0x44,
    LargeParameter = 0x45,
    SystemCallOffsets = 0x46,
    TensorMemoryClaim = 0x4a,
    ToolsPatch = 0x4b,
    BarrierCount = 0x4c,
    /// Which code the driver runs before the kernel.
    EntryFragments = 0x4f,
    SparseMatrixMask = 0x50,
    SingleBlockTensorCores = 0x51,
    PairedTensorCores = 0x52,
    ChangesRegisterLimit = 0x54,
    BlocksAreClusters = 0x5b,
    InstructionSetVersion = 0x5f,
    BlockMemorySize = 0x64,
    PeerAccesses = 0x68,
}

/// What a record holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Flag,
    Byte(u8),
    Short(u16),
    Words(Vec<u32>),
}

/// The most words that the 16-bit length of one record can describe, in whole entries of up to four.
const MAX_WORDS: usize = u16::MAX as usize / 4 / 12 * 12;
const PARAMETER_SIZE_SHIFT: u32 = 18;
const PARAMETER_IN_BANK: u32 = 0x1f000;
const NO_REGISTER_LIMIT: u16 = 255;
/// What a block that uses tensor memory takes from its multiprocessor's pool.
const TENSOR_MEMORY_CLAIM: u8 = 0x80;
const MASK_IS_FULL: u32 = u32::MAX;
const MASK_IN_REGISTER: u32 = 0x0500_0000;

/// The contents of a section of records.
#[derive(Default)]
pub struct Records(pub Vec<u8>);

impl Records {
    pub fn add_raw(&mut self, id: u8, value: Value) {
        let (format, short, words) = match value {
            Value::Flag => (1, 0, Vec::new()),
            Value::Byte(byte) => (2, byte.into(), Vec::new()),
            Value::Short(short) => (3, short, Vec::new()),
            Value::Words(words) => (4, 4 * words.len() as u16, words),
        };
        self.0.extend([format, id]);
        self.0.extend(short.to_le_bytes());
        self.0.extend(words_to_bytes(&words));
    }

    pub fn add(&mut self, attribute: Attribute, value: Value) {
        self.add_raw(attribute as u8, value);
    }

    /// Adds nothing for an empty list, and several records for one that is too long.
    pub fn add_words(&mut self, attribute: Attribute, words: &[u32]) {
        for chunk in words.chunks(MAX_WORDS) {
            self.add(attribute, Value::Words(chunk.to_vec()));
        }
    }

    fn add_list(&mut self, attribute: Attribute, words: impl IntoIterator<Item = u32>) {
        self.add_words(attribute, &Vec::from_iter(words));
    }

    /// The records of a kernel's own section, in ptxas's order.
    pub fn of_kernel(
        kernel: &Kernel,
        target: &Target,
        release: CudaRelease,
        parameter_bank: Option<SymbolIndex>,
        externals: &[u32],
    ) -> Self {
        let mut records = Self::default();
        let (conventions, workarounds) = (Conventions::of(target), target.workarounds);
        let size = kernel.parameter_size();
        let place = size << 16 | target.first_parameter(size);
        let bank =
            parameter_bank.filter(|_| !kernel.parameters.is_empty()).map(|bank| [bank.0, place]);
        if !conventions.ends_with_bank_records {
            records
                .add_list(Attribute::Workarounds, Some(workarounds.mask).filter(|&mask| mask != 0));
        }
        // CUDA 13.0, whose container this is, has `multimem` and no such record.
        if kernel.peer_accesses.contains(PeerAccesses::FABRIC) {
            records.add(Attribute::PeerAccesses, Value::Short(kernel.peer_accesses.bits()));
        }
        if kernel.blocks_are_clusters {
            records.add(Attribute::BlocksAreClusters, Value::Flag);
        }
        records.add_words(Attribute::ToolkitVersion, &[release.number()]);
        if workarounds.has_ampere_flag {
            records.add(Attribute::AmpereWorkaround, Value::Flag);
        }
        if let Some(bank) = bank.filter(|_| !conventions.ends_with_bank_records) {
            records.add_words(Attribute::ParameterBank, &bank);
            records.add(Attribute::ParameterSize, Value::Short(size as u16));
        }
        records.add_parameters(kernel);
        if kernel.is_explicit_cluster {
            records.add(Attribute::ExplicitCluster, Value::Flag);
        }
        records.add_list(Attribute::ClusterShape, kernel.cluster_shape.into_iter().flatten());
        records.add_list(Attribute::MaxClusterRank, kernel.max_cluster_rank);
        let TensorMemory { allocates, group, .. } = kernel.tensor_memory;
        if allocates {
            let is_pair = kernel.tensor_memory.is_pair();
            records
                .add_words(Attribute::EntryFragments, release.column_record().fragments(is_pair));
        }
        if kernel.uses_reserved_shared {
            records.add(Attribute::ReservedSharedInUse, Value::Flag);
        }
        if kernel.is_tools_patch {
            records.add(Attribute::ToolsPatch, Value::Flag);
        }
        if conventions.records_sparse_mma {
            records.add(Attribute::SparseMatrixMask, Value::Short(kernel.sparse_mma_kinds));
        }
        match group {
            Some(CtaGroup::Single) => records.add(Attribute::SingleBlockTensorCores, Value::Flag),
            Some(CtaGroup::Pair) => records.add(Attribute::PairedTensorCores, Value::Flag),
            None => {}
        }
        if kernel.uses_wmma {
            records.add(Attribute::WmmaInUse, Value::Flag);
        }
        let limit = kernel.register_limit.unwrap_or(u32::MAX).min(NO_REGISTER_LIMIT.into());
        if !kernel.is_function {
            records.add(Attribute::RegisterLimit, Value::Short(limit as u16));
        }

        if kernel.barrier_count > 0 && release.has_notes(target) {
            records.add(Attribute::BarrierCount, Value::Byte(kernel.barrier_count));
        }
        if conventions.records_handle_banks {
            records.add_handle_banks(kernel, [Attribute::SurfaceBank, Attribute::TextureBank]);
        }
        records.add_words(Attribute::Externals, externals);
        records.add_version(target, release);
        records.add_offsets(kernel, conventions, release);
        records.add_list(Attribute::MaxThreads, kernel.max_threads.into_iter().flatten());
        records.add_list(Attribute::RequiredThreads, kernel.required_threads.into_iter().flatten());
        records.add_list(Attribute::ReconvergenceStackSize, (!kernel.is_straight).then_some(0));
        if conventions.ends_with_bank_records {
            if let Some(bank) = bank {
                records.add(Attribute::ParameterSize, Value::Short(size as u16));
                records.add_words(Attribute::ParameterBank, &bank);
            }
            records.add_words(Attribute::Workarounds, &[workarounds.mask]);
            records.add_handle_banks(kernel, [Attribute::TextureBank, Attribute::SurfaceBank]);
        }
        records
    }

    pub fn add_version(&mut self, target: &Target, release: CudaRelease) {
        let version = Conventions::of(target).instruction_set_version;
        if release.is_cuda_13() {
            self.add(Attribute::InstructionSetVersion, Value::Short(version));
        }
    }

    /// Says that the handles of references lie in bank 0.
    fn add_handle_banks(&mut self, kernel: &Kernel, attributes: [Attribute; 2]) {
        for attribute in attributes.into_iter().filter(|_| !kernel.references.is_empty()) {
            self.add(attribute, Value::Byte(0));
        }
    }

    fn add_parameters(&mut self, kernel: &Kernel) {
        let is_large = kernel.parameter_size() > SMALL_PARAMETER_BYTES;
        for (ordinal, parameter) in kernel.parameters.iter().enumerate().rev() {
            let place = parameter.offset << 16 | ordinal as u32;
            let pointee = kernel.pointees.get(ordinal).copied().flatten();
            let promise =
                pointee.map_or(0, |it| (it.space as u32) << 8 | u32::from(it.alignment_bits));
            if is_large {
                self.add_words(
                    Attribute::LargeParameter,
                    &[0, place, promise << 16 | parameter.size],
                );
            } else {
                let size = parameter.size << PARAMETER_SIZE_SHIFT | PARAMETER_IN_BANK | promise;
                self.add_words(Attribute::Parameter, &[0, place, size]);
            }
        }
    }

    /// Adds the records that point at instructions.
    fn add_offsets(&mut self, kernel: &Kernel, conventions: &Conventions, release: CudaRelease) {
        self.add_words(Attribute::WarpWideOffsets, &kernel.warp_wide_instructions);
        let meetings = kernel.warp_synchronizations.iter();
        let mask = |meeting: &WarpSynchronization| {
            meeting.mask_register.map_or(MASK_IS_FULL, |index| MASK_IN_REGISTER | u32::from(index))
        };
        self.add_list(Attribute::SynchronizationMasks, meetings.clone().map(mask));
        self.add_list(Attribute::SynchronizationOffsets, meetings.map(|meeting| meeting.offset));
        if kernel.changes_register_limit && release.notes_register_trades() {
            self.add(Attribute::ChangesRegisterLimit, Value::Flag);
        }
        if conventions.records_tensor_memory {
            let claim = if kernel.tensor_memory.is_used { TENSOR_MEMORY_CLAIM } else { 0 };
            self.add(Attribute::TensorMemoryClaim, Value::Byte(claim));
        }
        let operands = kernel.mbarrier_operands.iter().flat_map(|it| it.to_words());
        self.add_list(Attribute::MbarrierOperands, operands);
        let accesses = kernel.mbarrier_accesses.iter().flat_map(|it| it.to_words());
        self.add_list(Attribute::MbarrierAccesses, accesses);
        if kernel.mbarrier_count > 0 {
            self.add(Attribute::MbarrierCount, Value::Short(kernel.mbarrier_count));
        }
        let halves = kernel.half_atomics.iter().flat_map(|&(at, register)| [at, register.into()]);
        self.add_list(Attribute::HalfAtomics, halves);
        self.add_list(Attribute::SystemCallOffsets, kernel.system_calls.iter().map(|call| call.0));
        self.add_list(
            Attribute::UsedBytes,
            kernel.used_bytes.iter().flat_map(|&load| <[_; 2]>::from(load)),
        );
        self.add_words(Attribute::Exits, &kernel.exits);
        if kernel.reads_block_depth {
            self.add(Attribute::BlockDepthInUse, Value::Flag);
        }

        // An entry cannot straddle two records, so a long list of targets is cut into entries.
        let mut words = Vec::new();
        for (offset, targets) in &kernel.indirect_branches {
            for targets in targets.chunks(MAX_WORDS - 3) {
                if words.len() + 3 + targets.len() > MAX_WORDS {
                    self.add_list(Attribute::IndirectBranches, words.drain(..));
                }
                words.extend([*offset, 0, targets.len() as u32].iter().chain(targets));
            }
        }
        self.add_words(Attribute::IndirectBranches, &words);
    }
}

/// Splits a section into records: each one's number and value.
pub fn parse(mut bytes: &[u8]) -> Result<Vec<(u8, Value)>, ReadError> {
    let damaged = || ReadError::Damaged("a record runs past the end of its section".into());
    let mut records = Vec::new();
    while !bytes.is_empty() {
        let (&[format, id, low, high], rest) = bytes.split_first_chunk().ok_or_else(damaged)?;
        let short = u16::from_le_bytes([low, high]);
        bytes = rest;
        let value = match format {
            1 => Value::Flag,
            2 => Value::Byte(low),
            3 => Value::Short(short),
            4 => {
                let data = bytes.split_off(..usize::from(short)).ok_or_else(damaged)?;
                Value::Words(data.as_chunks().0.iter().map(|w| u32::from_le_bytes(*w)).collect())
            }
            _ => return Err(ReadError::Damaged(format!("a record has the format {format}"))),
        };
        records.push((id, value));
    }
    Ok(records)
}

/// Fills in what a kernel's own section says, and gives the symbols of its external functions.
/// Records that [`Kernel`] has no place for are passed over.
pub fn read_kernel(bytes: &[u8], kernel: &mut Kernel) -> Result<Vec<u32>, ReadError> {
    let (mut parameters, mut externals) = (Vec::new(), Vec::new());
    let (mut masks, mut meetings) = (Vec::new(), Vec::new());
    kernel.is_straight = true;
    for (id, value) in parse(bytes)? {
        let Some(attribute) = Attribute::from_repr(id) else { continue };
        let words = match value {
            Value::Flag => Vec::new(),
            Value::Byte(byte) => vec![byte.into()],
            Value::Short(short) => vec![short.into()],
            Value::Words(words) => words,
        };
        match (attribute, words.as_slice()) {
            (Attribute::Parameter | Attribute::LargeParameter, &[_, place, size]) => {
                let is_small = attribute == Attribute::Parameter;
                let size = if is_small { size >> PARAMETER_SIZE_SHIFT } else { size & 0xffff };
                parameters.push((place as u16, Parameter { offset: place >> 16, size }));
            }
            (Attribute::MaxThreads, &[x, y, z]) => kernel.max_threads = Some([x, y, z]),
            (Attribute::RequiredThreads, &[x, y, z]) => kernel.required_threads = Some([x, y, z]),
            (Attribute::ClusterShape, &[x, y, z]) => kernel.cluster_shape = Some([x, y, z]),
            (Attribute::BlockDepthInUse, _) => kernel.reads_block_depth = true,
            (Attribute::ExplicitCluster, _) => kernel.is_explicit_cluster = true,
            (Attribute::BlocksAreClusters, _) => kernel.blocks_are_clusters = true,
            (Attribute::ReservedSharedInUse, _) => kernel.uses_reserved_shared = true,
            (Attribute::MaxClusterRank, &[rank]) => kernel.max_cluster_rank = Some(rank),
            (Attribute::RegisterLimit, &[limit]) if limit < NO_REGISTER_LIMIT.into() => {
                kernel.register_limit = Some(limit);
            }
            (Attribute::ChangesRegisterLimit, _) => kernel.changes_register_limit = true,
            (Attribute::MbarrierCount, &[count]) => kernel.mbarrier_count = count as u16,
            (Attribute::BarrierCount, &[count]) => kernel.barrier_count = count as u8,
            (Attribute::ReconvergenceStackSize, _) => kernel.is_straight = false,
            (Attribute::Externals, symbols) => externals.extend_from_slice(symbols),
            (Attribute::Exits, offsets) => kernel.exits.extend(offsets),
            (Attribute::UsedBytes, words) => {
                kernel
                    .used_bytes
                    .extend(words.as_chunks().0.iter().map(|&[offset, mask]| (offset, mask)));
            }
            (Attribute::MbarrierAccesses, words) => {
                let entries = words.as_chunks().0.iter();
                kernel.mbarrier_accesses.extend(entries.filter_map(MbarrierAccess::from_words));
            }
            (Attribute::MbarrierOperands, words) => {
                let entries = words.as_chunks().0.iter();
                kernel.mbarrier_operands.extend(entries.filter_map(MbarrierOperand::from_words));
            }
            (Attribute::HalfAtomics, words) => {
                let entries = words.as_chunks().0.iter();
                kernel.half_atomics.extend(entries.map(|&[at, register]| (at, register as u8)));
            }
            (Attribute::TensorMemoryClaim, &[claim]) => kernel.tensor_memory.is_used = claim != 0,
            (Attribute::EntryFragments, _) => kernel.tensor_memory.allocates = true,
            (Attribute::SingleBlockTensorCores, _) => {
                kernel.tensor_memory.group = Some(CtaGroup::Single)
            }
            (Attribute::PairedTensorCores, _) => kernel.tensor_memory.group = Some(CtaGroup::Pair),
            (Attribute::PeerAccesses, &[bits]) => {
                kernel.peer_accesses = PeerAccesses::from_bits_retain(bits as u16);
            }
            (Attribute::WmmaInUse, _) => kernel.uses_wmma = true,
            (Attribute::ToolsPatch, _) => kernel.is_tools_patch = true,
            (Attribute::SparseMatrixMask, &[kinds]) => kernel.sparse_mma_kinds = kinds as u16,
            (Attribute::WarpWideOffsets, offsets) => kernel.warp_wide_instructions.extend(offsets),
            (Attribute::SynchronizationOffsets, offsets) => meetings.extend_from_slice(offsets),
            (Attribute::SynchronizationMasks, words) => masks.extend_from_slice(words),
            (Attribute::SystemCallOffsets, offsets) => {
                kernel.system_calls.extend(offsets.iter().map(|&offset| (offset, String::new())));
            }
            (Attribute::IndirectBranches, words) => read_indirect_branches(words, kernel)?,
            _ => {}
        }
    }
    parameters.sort_by_key(|&(ordinal, _)| ordinal);
    kernel.parameters = parameters.into_iter().map(|(_, parameter)| parameter).collect();
    kernel.warp_synchronizations = std::iter::zip(meetings, masks)
        .map(|(offset, mask)| WarpSynchronization {
            offset,
            mask_register: (mask != MASK_IS_FULL).then_some(mask as u8),
        })
        .collect();
    Ok(externals)
}

fn read_indirect_branches(mut words: &[u32], kernel: &mut Kernel) -> Result<(), ReadError> {
    while let Some((&[offset, _, count], rest)) = words.split_first_chunk() {
        words = rest;
        let targets = words
            .split_off(..count as usize)
            .ok_or_else(|| ReadError::Damaged("a list of branch targets is cut short".into()))?;
        match kernel.indirect_branches.last_mut() {
            Some((last, earlier)) if *last == offset => earlier.extend(targets),
            _ => kernel.indirect_branches.push((offset, targets.to_vec())),
        }
    }
    Ok(())
}
