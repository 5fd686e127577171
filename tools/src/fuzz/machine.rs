//! Computes what a program must do, one block at a time, with no compiler involved.
//!
//! It runs a block's threads in lockstep, which is one of the orders that hardware may take. Steps
//! that wait do so only for threads that reach them at the same point of this order, so no other
//! order can deadlock.
//!
//! It also notices when a program does something that PTX leaves undefined. The generator never
//! makes such a program, but shrinking does all the time.

use std::{collections::BTreeMap, rc::Rc};

use super::program::{
    Condition, Fork, Loop, LoopId, Maze, Meeting, Node, Program, Register, Value, mask,
};

pub const BLOCKS: usize = 2;
pub const THREADS: usize = 64;
pub const WARP: usize = 32;
/// The bytes that each thread has to itself in each kind of memory.
pub const SLOT: usize = 64;
/// The bytes of each kind of memory in a block: a slot for each thread, then one for all of them.
pub const REGION: usize = (THREADS + 1) * SLOT;
/// The bytes of the read-only table.
pub const TABLE: usize = 4096;
const MAX_TRIPS: u64 = 64;

/// A set of the threads of a block.
pub type Lanes = u64;

/// The threads in a set.
pub fn each(lanes: Lanes) -> impl Iterator<Item = usize> {
    (0..THREADS).filter(move |thread| lanes >> thread & 1 == 1)
}

/// The first thread of the warp that `thread` is in.
pub fn warp_start(thread: usize) -> usize {
    thread / WARP * WARP
}

/// The program did something whose outcome PTX does not define.
#[derive(Debug)]
pub struct Undefined;

pub type Defined<T = ()> = Result<T, Undefined>;

pub fn require(holds: bool) -> Defined {
    if holds { Ok(()) } else { Err(Undefined) }
}

/// A kind of memory that programs write to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Region {
    Global,
    Shared,
    Local,
}

/// The state of one block.
pub struct Block {
    pub index: usize,
    pub table: Rc<[u8]>,
    /// For each result, a word from each thread.
    pub results: Vec<[u64; THREADS]>,
    /// The threads that have not exited.
    pub alive: Lanes,
    /// The counters in scratch memory, by their places.
    pub counters: BTreeMap<(Region, usize), u64>,
    values: Vec<[u64; THREADS]>,
    /// For each register, the threads that have written it.
    written: Vec<Lanes>,
    memory: [Vec<Option<u8>>; 3],
    /// The loops that are running, outermost first.
    loops: Vec<Jumped>,
}

/// The threads that have jumped out of the body of a loop.
struct Jumped {
    id: LoopId,
    out: Lanes,
    to_next_trip: Lanes,
}

/// What the output buffers must hold after a launch.
#[derive(Default)]
pub struct Outcome {
    pub results: Vec<u8>,
    pub memory: Vec<u8>,
}

pub fn run(program: &Program) -> Defined<Outcome> {
    let mut outcome = Outcome::default();
    for index in 0..BLOCKS {
        let mut block = Block {
            index,
            table: program.table.clone(),
            results: vec![[0; THREADS]; program.results],
            alive: mask(THREADS as u32),
            counters: BTreeMap::new(),
            values: vec![[0; THREADS]; program.registers],
            written: vec![0; program.registers],
            memory: [Some(0), None, None].map(|byte| vec![byte; REGION]),
            loops: Vec::new(),
        };
        block.sequence(&program.body, block.alive)?;
        outcome.results.extend(block.results.iter().flatten().flat_map(|word| word.to_le_bytes()));
        outcome.memory.extend(block.memory[Region::Global as usize].iter().flatten());
    }
    Ok(outcome)
}

impl Block {
    pub fn read(&self, value: impl Into<Value>, thread: usize) -> Defined<u64> {
        let (register, flip) = match value.into() {
            Value::Constant(_, bits) => return Ok(bits),
            Value::Register(register) => (register, 0),
            Value::Not(register) => (register, 1),
        };
        require(self.written[register.index] >> thread & 1 == 1)?;
        Ok(self.values[register.index][thread] ^ flip)
    }

    /// Writes as many low bits as the register has.
    pub fn write(&mut self, register: Register, thread: usize, bits: u64) {
        self.values[register.index][thread] = bits & mask(register.class.bits());
        self.written[register.index] |= 1 << thread;
    }

    /// Those of `lanes` for which `condition` holds.
    pub fn select(&self, condition: Condition, lanes: Lanes) -> Defined<Lanes> {
        each(lanes)
            .try_fold(0, |chosen, thread| Ok(chosen | self.read(condition, thread)? << thread))
    }

    pub fn load(&self, region: Region, address: usize, size: usize) -> Defined<u64> {
        let mut bytes = self.memory[region as usize][address..][..size].iter().rev();
        bytes.try_fold(0, |bits, byte| Ok(bits << 8 | u64::from(byte.ok_or(Undefined)?)))
    }

    pub fn store(&mut self, region: Region, address: usize, size: usize, bits: u64) {
        self.memory[region as usize][address..][..size]
            .copy_from_slice(&bits.to_le_bytes().map(Some)[..size]);
    }

    /// Runs `nodes` on `lanes`, and returns those that come out at the end.
    fn sequence(&mut self, nodes: &[Node], mut lanes: Lanes) -> Defined<Lanes> {
        for node in nodes {
            lanes = match node {
                Node::Action(_) if lanes == 0 => 0,
                Node::Action(action) => {
                    (action.effect)(self, lanes)?;
                    lanes & self.alive
                }
                Node::Branch(branch) => {
                    let taken = self.select(branch.condition, lanes)?;
                    self.sequence(&branch.then, taken)?
                        | self.sequence(&branch.otherwise, lanes & !taken)?
                }
                Node::Loop(repeated) => self.repeat(repeated, lanes)?,
                &Node::Jump { condition, target, is_break } => {
                    let taken = self.select(condition, lanes)?;
                    let jumped =
                        self.loops.iter_mut().find(|it| it.id == target).ok_or(Undefined)?;
                    *(if is_break { &mut jumped.out } else { &mut jumped.to_next_trip }) |= taken;
                    lanes & !taken
                }
                Node::Maze(maze) => self.wander(maze, lanes)?,
                Node::Meeting(meeting) => self.meet(meeting, lanes)?,
                Node::Call(_, body) => {
                    // No jump leaves a function.
                    let loops = std::mem::take(&mut self.loops);
                    let returned = self.sequence(body, lanes)?;
                    self.loops = loops;
                    returned
                }
                Node::Protocol(body) | Node::Filler(body) => self.sequence(body, lanes)?,
            };
        }
        Ok(lanes)
    }

    fn repeat(&mut self, repeated: &Loop, mut lanes: Lanes) -> Defined<Lanes> {
        let depth = self.loops.len();
        self.loops.push(Jumped { id: repeated.id, out: 0, to_next_trip: 0 });
        for trip in 0.. {
            require(trip <= MAX_TRIPS)?;
            for thread in each(lanes) {
                self.write(repeated.counter, thread, trip);
                if (trip > 0 || repeated.tests_first)
                    && trip >= self.read(repeated.trips, thread)?
                {
                    self.loops[depth].out |= 1 << thread;
                }
            }
            lanes &= !self.loops[depth].out;
            // Even a body that nobody runs is walked once, to find jumps that have no target.
            if lanes == 0 && trip > 0 {
                break;
            }
            lanes = self.sequence(&repeated.body, lanes)?;
            lanes |= std::mem::take(&mut self.loops[depth].to_next_trip);
        }
        Ok(self.loops.pop().map_or(0, |jumped| jumped.out))
    }

    fn meet(&mut self, meeting: &Meeting, mut lanes: Lanes) -> Defined<Lanes> {
        let [first, second] = &meeting.arms;
        for round in 0..meeting.rounds {
            let mut early = 0;
            for thread in each(lanes) {
                self.write(meeting.counter, thread, round);
                early |= Lanes::from(round < self.read(meeting.first_rounds, thread)?) << thread;
            }
            let arrived = [
                self.sequence(&first.before, early)?,
                self.sequence(&second.before, lanes & !early)?,
            ];
            (meeting.effect)(self, arrived)?;
            lanes = self.sequence(&first.after, arrived[0])?
                | self.sequence(&second.after, arrived[1])?;
        }
        Ok(lanes)
    }

    fn wander(&mut self, maze: &Maze, lanes: Lanes) -> Defined<Lanes> {
        let way_out = maze.rooms.len();
        let mut waiting = vec![0; way_out + 1];
        each(lanes).for_each(|thread| self.write(maze.fuel, thread, maze.visits.into()));
        self.fork(maze.entrance, lanes, &mut waiting)?;
        loop {
            for (room, (body, fork)) in maze.rooms.iter().enumerate() {
                let mut lanes = self.sequence(body, std::mem::take(&mut waiting[room]))?;
                for thread in each(lanes) {
                    let fuel = self.read(maze.fuel, thread)? - 1;
                    self.write(maze.fuel, thread, fuel);
                    waiting[way_out] |= Lanes::from(fuel == 0) << thread;
                }
                lanes &= !waiting[way_out];
                self.fork(*fork, lanes, &mut waiting)?;
            }
            if waiting[..way_out].iter().all(|&lanes| lanes == 0) {
                return Ok(waiting[way_out]);
            }
        }
    }

    fn fork(&self, fork: Fork, lanes: Lanes, waiting: &mut [Lanes]) -> Defined {
        let taken = self.select(fork.condition, lanes)?;
        waiting[fork.taken] |= taken;
        waiting[fork.not_taken] |= lanes & !taken;
        Ok(())
    }
}
