//! The blocks of a cluster, which run at the same time and reach each other's shared memory.

use warpsmith_runner::Failure;

use crate::{
    Emulator, Trap,
    block::Block,
    device::Device,
    program::Program,
    sanitizer::{ClusterWatch, SplitBarrier},
    tensor_memory::{TensorMemory, prepare_record},
    warp::Step,
};

/// Hardware allocates shared memory in larger steps, and ptxas reads whole vectors at its end.
const SHARED_GRANULE: u32 = 16;

/// Asynchronous work that has been started. It is done only when something waits for it.
pub type Job = Box<dyn FnOnce(&mut Step) -> Result<(), Trap>>;

/// What the blocks of a cluster share.
pub struct Neighbourhood {
    /// Each block's shared memory by its rank, with the reserved bytes at the start.
    pub shared: Vec<Vec<u8>>,
    /// The work in flight, oldest first, with the address of the mbarrier that it will signal.
    pub signalling: Vec<(u32, Job)>,
    pub tensor_memories: Vec<TensorMemory>,
    pub watch: ClusterWatch,
}

pub struct Cluster {
    blocks: Vec<Block>,
    neighbourhood: Neighbourhood,
}

/// The points of a box in the order of their ranks.
pub fn points([width, height, depth]: [u32; 3]) -> impl Iterator<Item = [u32; 3]> {
    let rows = (0..depth).flat_map(move |z| (0..height).map(move |y| (y, z)));
    rows.flat_map(move |(y, z)| (0..width).map(move |x| [x, y, z]))
}

impl Cluster {
    pub fn new(id: [u32; 3], device: &mut Device) -> Self {
        let shape = device.cluster_shape();
        let block_id = |inner: [u32; 3]| [0, 1, 2].map(|axis| id[axis] * shape[axis] + inner[axis]);
        let blocks = Vec::from_iter(
            points(shape).zip(0..).map(|(inner, rank)| Block::new(block_id(inner), rank, device)),
        );
        let size = device.shared_size().next_multiple_of(SHARED_GRANULE) as usize;
        let mut shared = Vec::from_iter(blocks.iter().map(|_| device.noise.bytes(size)));
        shared.iter_mut().enumerate().for_each(|(rank, bytes)| prepare_record(bytes, rank, device));
        let tensor_memories = blocks.iter().map(|_| TensorMemory::default()).collect();
        let watch = ClusterWatch::new(blocks.len());
        Self {
            blocks,
            neighbourhood: Neighbourhood { shared, signalling: Vec::new(), tensor_memories, watch },
        }
    }

    pub fn is_finished(&self) -> bool {
        self.blocks.iter().all(Block::is_finished)
    }

    pub fn take_turn(
        &mut self,
        program: &Program,
        device: &mut Device,
        emulator: &mut Emulator,
    ) -> Result<(), Failure> {
        for block in self.blocks.iter_mut().filter(|block| !block.is_finished()) {
            block.take_turn(&mut self.neighbourhood, program, device, emulator)?;
        }
        let mut memories = self.blocks.iter().zip(&self.neighbourhood.tensor_memories);
        if memories.any(|(block, memory)| memory.allocated != 0 && block.is_finished()) {
            return Err(Failure::Fault(
                "a block has exited without freeing its tensor memory".into(),
            ));
        }
        // The cluster's barrier opens when every thread that has not exited has come to it.
        let mut warps = self.blocks.iter().flat_map(|block| &block.warps);
        if warps.all(|warp| warp.paths.live & !warp.at_cluster_barrier == 0) {
            let warps = self.blocks.iter_mut().flat_map(|block| &mut block.warps);
            warps.for_each(|warp| warp.at_cluster_barrier = 0);
            self.neighbourhood.watch.complete_phase(SplitBarrier::Cluster);
        }
        Ok(())
    }

    /// Says where its first unfinished block is.
    pub fn describe(&self, program: &Program) -> String {
        let unfinished = self.blocks.iter().find(|block| !block.is_finished());
        unfinished.map_or(String::new(), |block| block.describe(program))
    }
}
