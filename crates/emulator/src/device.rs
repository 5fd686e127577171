//! What the driver sets up for a launch: global memory, the module's variables, constant banks.

use std::{borrow::Cow, collections::BTreeSet};

use warpsmith_cubin::{Cubin, CudaRelease, Kernel, Storage, Symbol};
use warpsmith_isa::{ClusterCopies, Feature, Multiprocessor, Target};
use warpsmith_runner::{
    Execution, Failure, Handles, Launch, Relocation, Role, Step, TensorMap, Texture, volume,
};

use crate::{
    MULTIPROCESSOR_COUNT, Noise,
    cluster::points,
    loader::Loader,
    memory::{
        Contents, GlobalMemory, LOCAL_WINDOW, OLDER_SHARED_WINDOW_LOW, STACK_TOP, in_cluster,
    },
    sanitizer::Sanitizer,
    tensor_map::Map,
    textures::Images,
    unmodelled,
};

/// What the driver leaves in bank 0 for global accesses to name. The value is the emulator's own.
pub const GLOBAL_DESCRIPTOR: u64 = 0x10f0_0000_0000_0000;
/// `SR_CgaSize`, which picks a copy of bank 0's words about clusters. The first has garbage.
pub const CLUSTER_COPY: u32 = 1;
/// The driver's stack for a kernel that asks for less, which is what recursion lives on.
const DEFAULT_STACK_SIZE: u32 = 1024;
/// The most bytes of module variables that the emulator will allocate.
const MAX_VARIABLE_BYTES: u64 = 4 << 30;

pub struct Device<'a> {
    pub launch: &'a Launch,
    /// The step that is running, as the driver carries it out, and its kernel.
    pub step: Cow<'a, Step>,
    pub kernel: &'a Kernel,
    pub target: &'a Target,
    /// The most registers that a warp may come to own.
    pub register_count: u32,
    pub global: GlobalMemory,
    /// Those of the launch's buffers, and of the module's variables.
    buffers: Vec<u64>,
    variables: Vec<u64>,
    /// The generic address of bank 3.
    constant_window: u64,
    parameter_bank: Vec<u8>,
    variable_bank: Vec<u8>,
    address_bank: Vec<u8>,
    pub images: Images,
    /// The clusters that have neither started nor been cancelled.
    pub unstarted: Box<dyn Iterator<Item = [u32; 3]>>,
    pub noise: Noise,
    /// Counts the reads of clocks, which is all the time that there is.
    pub clock: u64,
    /// The bytes that `malloc` has handed out.
    pub heap_in_use: u64,
    pub cuda_release: CudaRelease,
    pub printed: String,
    pub sanitizer: Option<Box<Sanitizer>>,
}

impl<'a> Device<'a> {
    /// Places the buffers and the variables. `kernel` is that of the first step.
    pub fn new(
        launch: &'a Launch,
        cubin: &Cubin,
        kernel: &'a Kernel,
        target: &'a Target,
        seed: u64,
    ) -> Result<Self, Failure> {
        let mut device = Self {
            register_count: 0,
            launch,
            step: Cow::Borrowed(launch.first()),
            kernel,
            target,
            global: GlobalMemory::default(),
            buffers: Vec::new(),
            variables: Vec::new(),
            constant_window: 0,
            parameter_bank: Vec::new(),
            variable_bank: Vec::new(),
            address_bank: Vec::new(),
            images: Images::default(),
            unstarted: Box::new(std::iter::empty()),
            noise: Noise(seed),
            clock: 0,
            heap_in_use: 0,
            cuda_release: cubin.cuda_release,
            printed: String::new(),
            sanitizer: None,
        };
        for buffer in &launch.buffers {
            let mut allocate = || {
                let allocation = device.global.allocate(&buffer.name, vec![0; buffer.size], 1);
                allocation.contents = match buffer.role {
                    Role::Input => Contents::Constant,
                    _ if buffer.pattern.is_empty() && !launch.is_recorded() => Contents::Zeros,
                    _ => Contents::Given,
                };
                allocation.address
            };
            let address = if buffer.is_variable { 0 } else { allocate() };
            device.buffers.push(address);
        }
        device.load_variables(cubin)?;
        for (variable, &address) in cubin.variables.iter().zip(&device.variables) {
            let named =
                launch.buffers.iter().position(|it| it.is_variable && it.name == variable.name);
            if let Some(index) = named {
                device.buffers[index] = address;
            }
        }
        let relocation = Relocation::new(&launch.buffers, &device.buffers);
        for (index, buffer) in
            launch.buffers.iter().enumerate().filter(|it| !it.1.pattern.is_empty())
        {
            device.initialize(device.buffers[index], &relocation.contents(buffer));
        }
        let bank = device.global.nearest(device.constant_window);
        device.variable_bank = bank.map_or(Vec::new(), |it| it.bytes.clone());
        Ok(device)
    }

    /// Sets up the next step, and gives its instructions as the loader leaves them.
    pub fn begin(&mut self, step: &'a Step, cubin: &'a Cubin) -> Result<Vec<u128>, Failure> {
        let (kernel, limits) = (step.kernel_in(cubin, &self.launch.buffers)?, self.target.limits);
        if kernel.stack_size > limits.local_bytes
            || kernel.parameter_size() > limits.parameter_bytes
        {
            return Err(Failure::Invalid("the kernel's stack or parameters are too large".into()));
        } else if !kernel.references.is_empty() {
            return Err(unmodelled("texture and surface references, which a launch cannot bind"));
        }
        let register_count =
            if kernel.changes_register_limit { u32::MAX } else { kernel.register_count };
        self.register_count = register_count.min(limits.max_registers);
        (self.step, self.kernel) = (step.in_blocks(kernel), kernel);
        let buffers = self.buffers.clone();
        let arguments = step.arguments.iter().map(|argument| argument.pack(&buffers, self));
        let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
        let block_memory = self.allocate_block_memory()?;
        self.fill_parameter_bank(&arguments, block_memory);
        let loader = Loader::new(cubin, kernel)?;
        let address_of = |symbol: &Symbol| self.address_of(symbol, false, cubin, &loader);
        let code = loader.load(address_of)?;
        self.address_bank =
            cubin.address_table.iter().flat_map(|it| address_of(it).to_le_bytes()).collect();
        Ok(code)
    }

    /// Gathers the outputs and checks the inputs.
    pub fn collect(&mut self) -> Result<Execution, Failure> {
        let buffers = &self.launch.buffers;
        self.launch.collect(&Relocation::new(buffers, &self.buffers), |index| {
            let (address, size) = (self.buffers[index], buffers[index].size);
            let allocation = self.global.nearest(address).expect("each buffer has been placed");
            Ok(allocation.bytes[(address - allocation.address) as usize..][..size].to_vec())
        })
    }

    /// The clusters of the grid, or those that have any of the `blocks`.
    pub fn chosen_clusters(&self, blocks: Option<&[i64]>) -> Box<dyn Iterator<Item = [u32; 3]>> {
        let Some(blocks) = blocks else { return Box::new(points(self.cluster_grid())) };
        let ([width, height, _], shape) = (self.step.grid.map(i128::from), self.cluster_shape());
        let count = volume(self.step.grid) as i128;
        let places =
            blocks.iter().map(|&place| i128::from(place) + if place < 0 { count } else { 0 });
        let clusters = places.filter(|place| (0..count).contains(place)).map(|place| {
            let id = [place % width, place / width % height, place / width / height];
            [2, 1, 0].map(|axis| id[axis] as u32 / shape[axis])
        });
        Box::new(BTreeSet::from_iter(clusters).into_iter().map(|[z, y, x]| [x, y, z]))
    }

    /// The `size` bytes, a power of two, at an offset in a constant bank.
    pub fn constant(&self, bank: u8, offset: i64, size: usize) -> Result<&[u8], String> {
        let bytes: &[u8] = match bank {
            0 => &self.parameter_bank,
            2 => &self.kernel.literals,
            3 => &self.variable_bank,
            4 => &self.address_bank,
            _ => &[],
        };
        let found = bytes.get(offset as usize..).and_then(|rest| rest.get(..size));
        let problem = match found {
            Some(found) if offset % size as i64 == 0 => return Ok(found),
            Some(_) => "misaligned",
            None => "out-of-bounds",
        };
        Err(format!("{problem} read of {size} bytes at {offset:#x} in constant bank {bank}"))
    }

    /// The bytes of each block's shared memory, with the reserved ones.
    pub fn shared_size(&self) -> u32 {
        let own = self.kernel.shared_size.unwrap_or(0) + self.step.shared;
        let Multiprocessor { shared_step, shared_overhead, .. } = self.target.multiprocessor;
        match !self.target.has(Feature::LEADING_RESERVED_SHARED) && self.kernel.uses_reserved_shared
        {
            true => own.next_multiple_of(shared_step) + shared_overhead,
            false => self.target.reserved_shared_bytes + own,
        }
    }

    /// The offsets in each block's shared memory that are the kernel's own.
    pub fn own_shared(&self) -> std::ops::Range<usize> {
        let start = self.target.reserved_shared_bytes as usize;
        start..start + (self.kernel.shared_size.unwrap_or(0) + self.step.shared) as usize
    }

    /// `SR_SMEMSZ`
    pub fn allocated_shared_size(&self) -> u32 {
        let own = self.kernel.shared_size.unwrap_or(0) + self.step.shared;
        (own + self.target.multiprocessor.shared_overhead)
            .next_multiple_of(self.target.multiprocessor.shared_step)
    }

    pub fn is_explicit_cluster(&self) -> bool {
        self.step.cluster.or(self.kernel.cluster_shape).is_some()
    }

    pub fn cluster_shape(&self) -> [u32; 3] {
        self.step.cluster_shape(self.kernel)
    }

    /// The grid's shape, counted in clusters.
    pub fn cluster_grid(&self) -> [u32; 3] {
        [0, 1, 2].map(|axis| self.step.grid[axis] / self.cluster_shape()[axis])
    }

    pub fn stack_size(&self) -> usize {
        self.kernel.stack_size.max(DEFAULT_STACK_SIZE) as usize
    }

    /// Places the module's variables and fills in addresses.
    fn load_variables(&mut self, cubin: &Cubin) -> Result<(), Failure> {
        let loader = Loader::new(cubin, self.kernel)?;
        let mut bank_size = 0;
        let mut total_size = 0_u64;
        for variable in &cubin.variables {
            total_size = total_size.saturating_add(variable.size);
            if let Storage::Constant { offset } = variable.storage {
                bank_size = variable.size.saturating_add(offset.into()).max(bank_size);
            }
        }
        if total_size.max(bank_size) > MAX_VARIABLE_BYTES {
            return Err(unmodelled(format!("over {} GiB of variables", MAX_VARIABLE_BYTES >> 30)));
        }
        let bank = self.global.allocate("constant memory", vec![0; bank_size as usize], 1);
        (bank.is_writable, bank.contents) = (false, Contents::Constant);
        let window = bank.address;
        self.constant_window = window;

        let addresses =
            Vec::from_iter(cubin.variables.iter().map(|variable| match variable.storage {
                Storage::Constant { offset } => window + u64::from(offset),
                _ => {
                    let zeros = vec![0; variable.size as usize];
                    self.global.allocate(&variable.name, zeros, variable.alignment).address
                }
            }));
        self.variables = addresses.clone();
        for (variable, &address) in cubin.variables.iter().zip(&addresses) {
            self.initialize(address, variable.contents.as_deref().unwrap_or_default());
            for stored in &variable.addresses {
                let value = self
                    .address_of(&stored.symbol, stored.is_generic, cubin, &loader)
                    .wrapping_add_signed(stored.addend);
                let part = stored.byte.map_or(0..8, |byte| byte.into()..usize::from(byte) + 1);
                self.initialize(address + stored.offset, &value.to_le_bytes()[part]);
            }
        }
        Ok(())
    }

    fn address_of(&self, symbol: &Symbol, is_generic: bool, cubin: &Cubin, loader: &Loader) -> u64 {
        match symbol {
            Symbol::Function(name) => loader.address_of(name),
            &Symbol::Variable(index) => match cubin.variables[index].storage {
                Storage::Constant { offset } if !is_generic => offset.into(),
                _ => self.variables[index],
            },
        }
    }

    fn initialize(&mut self, address: u64, bytes: &[u8]) {
        if let Some(allocation) = self.global.nearest(address) {
            let offset = (address - allocation.address) as usize;
            allocation.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
        }
    }

    /// The multiprocessor of a block, and its place there.
    pub fn residence(&self, block: [u32; 3]) -> (u32, u32) {
        let ([x, y, z], [width, height, _]) = (block.map(u64::from), self.step.grid.map(u64::from));
        let (number, count) = ((z * height + y) * width + x, u64::from(MULTIPROCESSOR_COUNT));
        let place = number / count % u64::from(self.target.multiprocessor.blocks);
        ((number % count) as u32, place as u32)
    }

    /// What `.minperctamemory` asks for, on the multiprocessors that the grid reaches.
    fn allocate_block_memory(&mut self) -> Result<Option<u64>, Failure> {
        let multiprocessors = (volume(self.step.grid) as u64).min(MULTIPROCESSOR_COUNT.into());
        let places = multiprocessors * u64::from(self.target.multiprocessor.blocks);
        match places * u64::from(self.kernel.requirements.block_memory) {
            0 => Ok(None),
            size @ ..MAX_VARIABLE_BYTES => {
                let garbage = self.noise.bytes(size as usize);
                let memory = self.global.allocate("the blocks' memory", garbage, 1);
                memory.contents = Contents::Garbage;
                Ok(Some(memory.address))
            }
            _ => Err(unmodelled(format!("over {} GiB for blocks", MAX_VARIABLE_BYTES >> 30))),
        }
    }

    fn fill_parameter_bank(&mut self, arguments: &[Vec<u8>], block_memory: Option<u64>) {
        let (step, layout) = (self.step.clone(), self.target.bank0);
        // ptxas may fetch the last parameter as part of a wider word.
        let widest = if self.target.has(Feature::CONSTANT_OPERANDS) { 8 } else { 16 };
        let mut parameters =
            vec![0; self.kernel.parameter_size().next_multiple_of(widest) as usize];
        for (parameter, bytes) in self.kernel.parameters.iter().zip(arguments) {
            parameters[parameter.offset as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        let first = self.target.first_parameter(self.kernel.parameter_size());
        let mut bank = [self.noise.bytes(first as usize), parameters].concat();
        // They are aligned by their places in the bank, so the window keeps the whole of it.
        let window = self.global.allocate("the kernel's parameters", bank.clone(), 1);
        (window.is_writable, window.contents) = (false, Contents::Constant);
        let (window, end) = (window.address, bank.len() as u32);

        // A cooperative launch finds its grid's barrier, after a word of its size, through
        // `%envreg1` and `%envreg2`.
        let mut environment = [0; 32];
        if step.is_cooperative {
            let workspace = self.global.allocate("the grid's barrier", vec![0; 8], 1).address;
            environment[1..3].copy_from_slice(&[(workspace >> 32) as u32, workspace as u32]);
        }
        let words = |value: u64| [value as u32, (value >> 32) as u32];
        let cluster = self.cluster_shape();
        let reciprocals = cluster.map(|extent| (1.0 / extent as f32).to_bits());
        let overhead = self.target.multiprocessor.shared_overhead;
        let mut put = |offset: u32, words: &[u32]| {
            for (place, word) in bank[offset as usize..].chunks_mut(4).zip(words) {
                place.copy_from_slice(&word.to_le_bytes());
            }
        };
        put(layout.block_shape, &step.block);
        put(layout.grid_shape, &step.grid);
        put(layout.local_window, &words(LOCAL_WINDOW));
        put(layout.stack_pointer, &[STACK_TOP]);
        put(layout.dynamic_shared_size, &[step.shared]);
        put(layout.grid_id, &words(1));
        (0..)
            .zip(environment)
            .for_each(|(index, word)| put(layout.environment_word(index), &[word]));
        put(layout.constant_window, &words(self.constant_window));
        put(layout.multiprocessor_count, &[MULTIPROCESSOR_COUNT]);
        put(layout.global_descriptor, &words(GLOBAL_DESCRIPTOR));
        put(layout.reserved_shared_size, &[overhead]);
        if let Some(address) = block_memory {
            put(layout.block_memory, &words(address));
            put(layout.block_memory_size, &[self.kernel.requirements.block_memory]);
        }
        if !self.target.has(Feature::ALIGNED_SHARED_WINDOW) {
            put(layout.shared_window, &words(in_cluster(OLDER_SHARED_WINDOW_LOW)));
        }
        if !self.target.has(Feature::LEADING_RESERVED_SHARED) {
            put(layout.reserved_shared_offsets, &[self.allocated_shared_size() - overhead; 2]);
        }
        if self.target.has(Feature::CLUSTERS) {
            put(layout.is_explicit_cluster, &[self.is_explicit_cluster().into()]);
            put(layout.cluster_shape, &cluster);
            put(layout.cluster_reciprocals, &reciprocals);
            put(layout.cluster_grid_shape, &self.cluster_grid());
            put(layout.cluster_size, &[cluster.iter().product()]);
        }
        if self.target.has(Feature::PARAMETER_POINTERS) {
            put(layout.parameter_window, &words(window + u64::from(first)));
            put(layout.last_parameter, &words(window + u64::from(end)));
        } else {
            put(layout.parameter_window, &words(window));
            put(layout.last_parameter, &[end]);
        }
        if let Some(ClusterCopies { start, end, stride }) = layout.cluster_copies {
            let own = (start - CLUSTER_COPY * stride) as usize;
            let (before, first) = bank.split_at_mut(start as usize);
            let length = (end - start) as usize;
            before[own..][..length].swap_with_slice(&mut first[..length]);
        }
        self.parameter_bank = bank;
    }
}

impl Handles for Device<'_> {
    fn tensor_map(&mut self, map: &TensorMap, address: u64) -> Result<Vec<u8>, Failure> {
        Map::encode(map, address)
    }

    fn texture(&mut self, texture: &Texture, address: u64) -> Result<u64, Failure> {
        self.images.add(texture, address)
    }
}
