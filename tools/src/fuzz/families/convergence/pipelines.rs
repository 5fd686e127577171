//! A producer that copies rows of the table into a ring in shared memory, and consumers that fold
//! them into a register, as in the main loop of a warp-specialized GEMM.
//!
//! Each stage has one mbarrier that says that it is full, and one that says that it is empty. A
//! ring of one stage between two whole warps may have two of the block's barriers instead.

use super::{
    ALL_LANES,
    collectives::{ELECT, as_leader},
    masks, meetings,
    polling::{self, TEST_WAIT},
    scratch::{EMPTY, FULL, MAX_STAGES, MBARRIER_SIZE, Pointer, STAGE_SIZE},
    sleeps,
};
use crate::fuzz::{
    families::values::number,
    generator::{Context, Generator},
    machine::{TABLE, THREADS, WARP},
    program::{Branch, Class, Loop, LoopId, Node, Register, Value},
};

const BULK_COPY: &str = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes";
const MAX_ROWS: usize = 7;
/// Barriers of the block that no other step uses.
const FULL_BARRIER: u32 = 2;
const EMPTY_BARRIER: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Producer {
    /// Each lane of a warp copies a word.
    Warp,
    /// One thread copies whole rows, and the other lanes of its warp are consumers.
    Thread,
    /// A lane that is elected once runs the whole loop.
    Leader,
    /// A warp runs the loop, and elects a lane for each row.
    LeaderOfEachRow,
}

#[derive(Clone, Copy)]
struct Pipeline {
    producer: Producer,
    has_mbarriers: bool,
    /// Whether one lane of the consumers' warp releases a stage for all.
    has_one_release: bool,
    stages: usize,
    rows: Value,
    /// The offset of the first row in the table.
    start: usize,
}

/// Where a role has got to in the ring.
#[derive(Clone, Copy)]
struct Cursor {
    row: Register,
    stage: Register,
    parity: Register,
}

pub fn step(generator: &mut Generator) {
    let context = &generator.context;
    if !context.has_whole_block() || !context.may_loop() {
        return;
    }
    use Producer::*;
    let has_mbarriers = generator.supports(TEST_WAIT) && !generator.one_in(6);
    let producer = match (has_mbarriers, generator.supports(ELECT)) {
        (false, _) => Warp,
        (true, false) => generator.pick(&[Warp, Thread]),
        (true, true) => generator.pick(&[Warp, Thread, Leader, LeaderOfEachRow, LeaderOfEachRow]),
    };
    generator.is_uniform_step = true;
    let rows = generator.masked(MAX_ROWS as u64);
    generator.is_uniform_step = false;
    let pipeline = Pipeline {
        producer,
        has_mbarriers,
        has_one_release: producer != Thread && generator.one_in(2),
        stages: if has_mbarriers { generator.random.usize(1..=MAX_STAGES) } else { 1 },
        rows,
        start: STAGE_SIZE * generator.random.usize(..TABLE / STAGE_SIZE - MAX_ROWS),
    };
    generator.protocol(|generator| pipeline.run(generator));
}

impl Pipeline {
    fn run(self, generator: &mut Generator) {
        let (arrivals, releases) = match self.producer {
            Producer::Thread => (1, THREADS - 1),
            Producer::Warp => (WARP, WARP),
            _ => (1, WARP),
        };
        let releases = if self.has_one_release { 1 } else { releases };
        self.for_each_barrier(generator, "init", [arrivals, releases].map(|it| format!(", {it}")));
        if generator.supports(BULK_COPY) {
            generator.lines("fence.proxy.async;");
        }
        generator.lines("bar.sync 0;");

        let (role, count, members) = match self.producer {
            Producer::Thread => (masks::thread(generator), THREADS, None),
            _ => (masks::warp(generator), THREADS / WARP, Some(ALL_LANES)),
        };
        let chosen = Value::word(generator.random.u64(..count as u64));
        let condition = masks::differ(generator, role, chosen);
        let [then, otherwise] = [Self::consume, Self::produce].map(|play| {
            generator.within(generator.context.among(members), |generator| {
                generator.perhaps_in_callee(|generator| play(self, generator));
            })
        });
        let is_cold = generator.one_in(2);
        generator.push(Node::Branch(Branch { condition, then, otherwise, is_cold }));

        generator.lines("bar.sync 0;");
        self.for_each_barrier(generator, "inval", Default::default());
    }

    /// Lets the first thread do something to each full and each empty barrier.
    fn for_each_barrier(self, generator: &mut Generator, name: &str, operands: [String; 2]) {
        if !self.has_mbarriers {
            return;
        }
        generator.lines("setp.eq.u32 %test, %thread, 0;");
        for (first, operand) in [FULL, EMPTY].into_iter().zip(operands) {
            for offset in (first..).step_by(MBARRIER_SIZE).take(self.stages) {
                generator.lines(format!(
                    "@%test mbarrier.{name}.shared.b64 [ring_buffer+{offset}]{operand};"
                ));
            }
        }
    }

    /// Adds a loop over the rows, whose first wait is for `parity`.
    fn for_each_row(
        self,
        generator: &mut Generator,
        parity: u32,
        body: impl FnOnce(&mut Generator, Cursor),
    ) {
        let [row, stage, parity_register] = [(); 3].map(|()| generator.temporary(Class::B32));
        generator.lines(format!("mov.u32 {stage}, 0;\nmov.u32 {parity_register}, {parity};"));
        let (parity, context) = (parity_register, generator.context.clone());
        let context = Context { loop_depth: context.loop_depth + 1, ..context };
        let body = generator.within(context, |generator| {
            generator.share(row, false);
            body(generator, Cursor { row, stage, parity });
            generator.lines(format!(
                "add.u32 {stage}, {stage}, 1;\nsetp.eq.u32 %test, {stage}, {};\n\
                 @%test xor.b32 {parity}, {parity}, 1;\nselp.u32 {stage}, 0, {stage}, %test;",
                self.stages
            ));
        });
        let (id, may_unroll) = (LoopId(row.index), generator.one_in(3));
        let (counter, trips) = (row, self.rows);
        generator.push(Node::Loop(Loop {
            id,
            counter,
            trips,
            body,
            tests_first: true,
            may_unroll,
        }));
    }

    /// A producer waits first for parity 1, which a new barrier counts as over.
    fn produce(self, generator: &mut Generator) {
        let fill = |generator: &mut Generator, cursor: Cursor| {
            if self.has_mbarriers {
                cursor.wait(generator, EMPTY);
                self.copy(generator, cursor);
            } else {
                self.copy(generator, cursor);
                generator.lines(format!("barrier.sync {EMPTY_BARRIER}, {THREADS};"));
            }
        };
        if self.producer == Producer::Leader {
            return as_leader(generator, ALL_LANES, |it| self.for_each_row(it, 1, fill));
        }
        self.for_each_row(generator, 1, |generator, cursor| {
            if self.producer != Producer::LeaderOfEachRow {
                fill(generator, cursor);
            } else if generator.one_in(2) {
                as_leader(generator, ALL_LANES, |generator| fill(generator, cursor));
            } else {
                cursor.wait(generator, EMPTY);
                as_leader(generator, ALL_LANES, |generator| self.copy(generator, cursor));
            }
            other_work(generator);
        });
    }

    /// Copies a row, and signals that its stage is full.
    fn copy(self, generator: &mut Generator, cursor: Cursor) {
        sleeps::perhaps(generator);
        let (to, full) =
            (cursor.address(generator, 0, STAGE_SIZE), cursor.barrier(generator, FULL));
        let (barrier, start) = (full.register, self.start);
        generator.lines(format!("mad.wide.u32 %address, {}, {STAGE_SIZE}, %table;", cursor.row));
        let mut words = 0..STAGE_SIZE / 4;
        if self.producer == Producer::Warp {
            generator.lines(format!(
                "mad.wide.u32 %address, %lane, 4, %address;\nmad.lo.u32 {to}, %lane, 4, {to};"
            ));
            if self.has_mbarriers && generator.one_in(2) {
                return generator.lines(format!(
                    "cp.async.ca.shared.global [{to}], [%address+{start}], 4;\n\
                     cp.async.mbarrier.arrive.noinc.shared.b64 [{barrier}];"
                ));
            }
            words = 0..1;
        } else if generator.supports(BULK_COPY) {
            return generator.lines(format!(
                "mbarrier.arrive.expect_tx.shared.b64 _, [{barrier}], {STAGE_SIZE};\n\
                 {BULK_COPY} [{to}], [%address+{start}], {STAGE_SIZE}, [{barrier}];"
            ));
        }
        for offset in words.map(|word| 4 * word) {
            generator.lines(format!(
                "ld.global.b32 %offset, [%address+{}];\nst.shared.b32 [{to}+{offset}], %offset;",
                start + offset
            ));
        }
        if self.has_mbarriers {
            full.arrive(generator);
        } else {
            generator.lines(format!("barrier.arrive {FULL_BARRIER}, {THREADS};"));
        }
    }

    fn consume(self, generator: &mut Generator) {
        self.for_each_row(generator, 0, |generator, cursor| {
            if self.has_mbarriers {
                cursor.wait(generator, FULL);
            } else {
                generator.lines(format!("barrier.sync {FULL_BARRIER}, {THREADS};"));
            }
            let (from, distance) =
                (cursor.address(generator, 0, STAGE_SIZE), generator.random.usize(..WARP));
            let total = generator.destination(Class::B32);
            let text = format!(
                "xor.b32 %offset, %lane, {distance};\nmad.lo.u32 %offset, %offset, 4, {from};\n\
                 ld.shared.b32 %offset, [%offset];\nmad.lo.u32 {total}, {total}, 3, %offset;"
            );
            generator.action(None, text, move |block, thread| {
                let row = self.start + STAGE_SIZE * block.read(cursor.row, thread)? as usize;
                let word = number(&block.table[row + 4 * ((thread % WARP) ^ distance)..][..4]);
                block.write(total, thread, 3 * block.read(total, thread)? + word);
                Ok(())
            });
            other_work(generator);
            self.release(generator, cursor);
        });
    }

    /// Signals that a stage is empty.
    fn release(self, generator: &mut Generator, cursor: Cursor) {
        if !self.has_mbarriers {
            return generator.lines(format!("barrier.arrive {EMPTY_BARRIER}, {THREADS};"));
        }
        let empty = cursor.barrier(generator, EMPTY);
        if !self.has_one_release {
            empty.arrive(generator);
            return;
        }
        generator.lines("bar.warp.sync -1;");
        if generator.supports(ELECT) && generator.one_in(2) {
            as_leader(generator, ALL_LANES, |generator| _ = empty.arrive(generator));
        } else {
            generator.lines(format!(
                "setp.eq.u32 %test, %lane, 0;\n@%test mbarrier.arrive.shared.b64 _, [{}];",
                empty.register
            ));
        }
    }
}

fn other_work(generator: &mut Generator) {
    let work = generator.capture(|generator| {
        meetings::perhaps_collective(generator);
        generator.filler();
    });
    generator.push(Node::Filler(work));
}

impl Cursor {
    /// The shared address of this stage's element in an array at `offset` in the ring.
    fn address(self, generator: &mut Generator, offset: usize, size: usize) -> Register {
        let register = generator.temporary(Class::B32);
        generator.lines(format!(
            "mov.u32 {register}, ring_buffer+{offset};\n\
             mad.lo.u32 {register}, {}, {size}, {register};",
            self.stage
        ));
        register
    }

    fn barrier(self, generator: &mut Generator, offset: usize) -> Pointer {
        Pointer { register: self.address(generator, offset, MBARRIER_SIZE), space: ".shared" }
    }

    fn wait(self, generator: &mut Generator, offset: usize) {
        let barrier = self.barrier(generator, offset);
        polling::wait_for_phase(generator, barrier, self.parity.into());
    }
}
