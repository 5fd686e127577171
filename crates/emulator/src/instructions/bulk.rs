//! The tensor memory accelerator. It reads and writes memory only when its work is waited for.

use warpsmith_isa::{
    Modifier::{self, *},
    Opcode, Operand,
};

use super::{
    Action,
    atomic::{Contents, reduction},
    infallible,
    load_store::HINTS,
    mbarrier::{Change, check_neighbours, signal_later},
};
use crate::{
    Trap,
    lanes::{first_lane, lanes_in},
    memory::{RANK_SHIFT, Space, in_cluster, with_rank},
    operands::{Operands, Word},
    sanitizer::Unit,
    tensor_map::{Element, Map},
    warp::Step,
};

/// Linear copies move whole, aligned units of this many bytes.
const UNIT: u64 = 16;
const TENSOR_MAP_ALIGNMENT: u64 = 64;

/// Uniform registers that an instruction names in brackets.
#[derive(Clone, Copy)]
pub struct Run(Word, u8);

impl Run {
    pub fn of(it: &mut Operands) -> Self {
        let run =
            it.take(|source| if let Operand::Address(it) = source { it.uniform } else { None });
        run.map_or(Self(Word::Fixed(0), 2), |run| Self(it.run(run, run.count), run.count))
    }

    /// The next source, which has no brackets.
    pub fn in_registers(it: &mut Operands, count: u8) -> Self {
        Self(it.words(count), count)
    }

    pub fn words(self, step: &Step) -> Vec<u32> {
        (0..self.1).map(|index| step.read_first(self.0.offset(index).into())).collect()
    }

    pub fn wide(self, step: &Step) -> u64 {
        self.words(step).iter().rev().fold(0, |high, &word| high << 32 | u64::from(word))
    }
}

/// Pieces of one size, to be copied between generic addresses or combined with what is there.
struct Transfer {
    /// The destination and the source of each. One with no source is zero.
    pieces: Vec<(u64, Option<u64>)>,
    size: usize,
    update: Option<(Modifier, Contents)>,
}

impl Transfer {
    /// So many `units` that lie together, between generic addresses.
    fn linear(
        [to, from]: [u64; 2],
        units: u32,
        update: Option<(Modifier, Contents)>,
    ) -> Result<Self, Trap> {
        if (to | from) % UNIT != 0 {
            return Err(Trap::fault("a bulk copy is not aligned to 16 bytes"));
        }
        let size = update.map_or(UNIT as usize, |(_, contents)| contents.bytes());
        let offsets = (0..u64::from(units) * UNIT).step_by(size);
        let piece = |offset| (to.wrapping_add(offset), Some(from.wrapping_add(offset)));
        Ok(Self { pieces: offsets.map(piece).collect(), size, update })
    }

    /// Elements of a tensor, from global to shared memory.
    fn loading(map: &Map, elements: Vec<Element>) -> Result<Self, Trap> {
        let pieces = elements.into_iter().map(|it| (in_cluster(it.shared), it.global)).collect();
        Ok(Self { pieces, size: map.element()?.0.size(), update: None })
    }

    /// Only the bytes of each unit that have a bit in `mask`.
    fn masked(self, mask: u32) -> Self {
        let bytes = |(to, from): (u64, Option<u64>)| {
            lanes_in(mask).map(move |byte| (to + byte as u64, from.map(|it| it + byte as u64)))
        };
        Self { pieces: self.pieces.into_iter().flat_map(bytes).collect(), size: 1, update: None }
    }

    fn bytes(&self) -> u32 {
        (self.pieces.len() * self.size) as u32
    }

    fn perform(self, step: &mut Step) -> Result<(), Trap> {
        let (lane, size) = (first_lane(step.lanes), self.size);
        for (to, from) in self.pieces {
            let mut value =
                from.map_or(Ok(0), |from| step.load(Space::Generic, lane, from, size))?;
            if let Some((operation, contents)) = self.update {
                value =
                    contents.apply(operation, step.load(Space::Generic, lane, to, size)?, value, 0);
            }
            step.store(Space::Generic, lane, to, size, value)?;
        }
        Ok(())
    }

    fn join_group(self, step: &mut Step) {
        let issue = step.issue_to(Unit::BulkGroups(step.warp.index), step.lanes);
        let job = move |step: &mut Step| step.on_behalf_of(&issue, |step| self.perform(step));
        step.warp.bulk_groups.jobs.push(Box::new(job));
    }
}

/// Adds to a counter in global memory, once what the group has so far is done.
fn count_in_group(step: &mut Step, counter: u64, bytes: u32) {
    let count = move |step: &mut Step| {
        let lane = first_lane(step.lanes);
        let sum = step.load(Space::Global, lane, counter, 8)? + u128::from(bytes);
        step.store(Space::Global, lane, counter, 8, sum)
    };
    step.warp.bulk_groups.jobs.push(Box::new(move |step| step.unobserved(count)));
}

/// Starts a transfer to `place`, or to the same place in each block that a multicast mask names.
/// For a pair of blocks, the barrier may be the peer's.
fn deliver(
    step: &mut Step,
    [place, barrier]: [u32; 2],
    mask: Option<u32>,
    is_pair: bool,
    transfer_to: impl Fn(u32) -> Result<Transfer, Trap>,
) -> Result<(), Trap> {
    let peer = u32::from(is_pair);
    let signalled = |rank: u32| with_rank(barrier, rank & !peer | barrier >> RANK_SHIFT & peer);
    if !is_pair || mask.is_none() {
        check_neighbours(signalled(place >> RANK_SHIFT), barrier)?;
    }
    let ranks = mask
        .map_or(vec![place >> RANK_SHIFT], |mask| lanes_in(mask).map(|rank| rank as u32).collect());
    for rank in ranks {
        let transfer = transfer_to(with_rank(place, rank))?;
        let delivery = Change::delivery(transfer.bytes());
        signal_later(step, step.lanes, signalled(rank), delivery, |step| transfer.perform(step));
    }
    Ok(())
}

/// Takes the cache policy, which is the last operand.
fn ignore_hints(it: &mut Operands) {
    it.ignore(HINTS);
    it.words(2);
}

/// `UBLKCP` and `UBLKRED`
pub fn linear(it: &mut Operands) -> Action {
    it.ignore(&[S, FROM_S]);
    let (to_global, from_global, multicasts) = (it.has(G), it.has(FROM_G), it.has(MULTICAST));
    let update = (it.opcode == Opcode::UBLKRED).then(|| (reduction(it), Contents::of(it)));
    let (is_masked, is_counted) = (it.has(DST_G_BYTE_MASK), it.has(COUNTED));
    let (to, from, parameters) = (Run::of(it), Run::of(it), it.words(1));
    ignore_hints(it);
    Box::new(move |step| {
        let counter = is_counted.then(|| Run(to.0.offset(2), 2).wide(step));
        let (to, from, parameters) =
            (to.wide(step), from.wide(step), step.read_first(parameters.into()));
        let from = if from_global { from } else { in_cluster(from as u32) };
        let transfer_to = |to| Transfer::linear([to, from], parameters & 0xffff, update);
        if to_global {
            let transfer = transfer_to(to)?;
            let bytes = transfer.bytes();
            if is_masked { transfer.masked(parameters >> 16) } else { transfer }.join_group(step);
            if let Some(counter) = counter {
                count_in_group(step, counter, bytes);
            }
            return Ok(());
        }
        let (place, mask) =
            ([to as u32, (to >> 32) as u32], multicasts.then_some(parameters >> 16));
        deliver(step, place, mask, false, |place| transfer_to(in_cluster(place)))
    })
}

/// `UTMALDG`, `UTMASTG` and `UTMAREDG`, for tiles.
pub fn tensor(it: &mut Operands) -> Action {
    it.ignore(&[_1D, _2D, _3D, _4D, _5D]);
    let (tile, map, is_load) = (Run::of(it), Run::of(it), it.opcode == Opcode::UTMALDG);
    let operation = (it.opcode == Opcode::UTMAREDG).then(|| reduction(it));
    let parameters = it.has(MULTICAST).then(|| it.words(1));
    let is_pair = it.has(_2CTA);
    let elements_of = if it.has(GATHER4) || it.has(SCATTER4) { Map::rows } else { Map::tile };
    ignore_hints(it);
    Box::new(move |step| {
        let (words, map) = (tile.words(step), read_map(step, map.wide(step))?);
        if is_load {
            let mask = parameters.map(|word| step.read_first(word.into()) >> 16);
            return deliver(step, [words[0], words[1]], mask, is_pair, |place| {
                Transfer::loading(&map, elements_of(&map, &words[2..], place)?)
            });
        }
        let (element, flushes) = map.element()?;
        let elements = elements_of(&map, &words[1..], words[0])?.into_iter();
        let pieces = elements.filter_map(|it| Some((it.global?, Some(in_cluster(it.shared)))));
        let update = operation.map(|it| (it, Contents::of_element(element, flushes)));
        Transfer { pieces: pieces.collect(), size: element.size(), update }.join_group(step);
        Ok(())
    })
}

/// A copy from global memory by the driver, whose `arguments` start with the destination and the
/// source. For a tile, the coordinates of five `dimensions` have room where the size would be.
pub fn copy_by_driver(
    step: &mut Step,
    arguments: &[u32],
    dimensions: usize,
    multicasts: bool,
) -> Result<(), Trap> {
    let source = u64::from(arguments[3]) << 32 | u64::from(arguments[2]);
    let (extent, rest) = arguments[4..].split_at(if dimensions == 0 { 1 } else { 5 });
    // The mask fills the register that aligning the barrier's address leaves free.
    let (places, mask) = ([arguments[0], rest[1]], multicasts.then_some(rest[0]));
    let map = (dimensions > 0).then(|| read_map(step, source)).transpose()?;
    deliver(step, places, mask, false, |place| match &map {
        Some(map) => Transfer::loading(map, map.tile(&extent[..dimensions], place)?),
        None => Transfer::linear([in_cluster(place), source], extent[0] / UNIT as u32, None),
    })
}

fn read_map(step: &mut Step, address: u64) -> Result<Map, Trap> {
    if !address.is_multiple_of(TENSOR_MAP_ALIGNMENT) {
        return Err(Trap::fault(format!("a tensor map cannot lie at {address:#x}")));
    }
    let (mut map, lane) = (Map(Default::default()), first_lane(step.lanes));
    for (word, index) in map.0.iter_mut().zip(0..) {
        *word = step.load(Space::Global, lane, address.wrapping_add(4 * index), 4)? as u32;
    }
    Ok(map)
}

/// `UBLKPF`, `UTMAPF` and `UTMACCTL`, which only manage caches.
pub fn prefetch(it: &mut Operands) -> Action {
    let has_parameters = it.opcode == Opcode::UBLKPF || it.has(IM2COL) || it.has(W) || it.has(W128);
    it.ignore(&[L2, _1D, _2D, _3D, _4D, _5D, IV, IVALL, PF, GATHER4]);
    let _ = (Run::of(it), Run::of(it), has_parameters.then(|| it.words(1)));
    ignore_hints(it);
    infallible(|_| ())
}

/// `UTMACMDFLUSH`: closes a group, which its read scoreboard then counts.
pub fn commit(it: &mut Operands) -> Action {
    let scoreboards = it.control.read_scoreboard.map_or(0, |scoreboard| 1 << scoreboard.0);
    infallible(move |step| {
        let groups = &mut step.warp.bulk_groups;
        groups.ends.push(groups.jobs.len());
        groups.scoreboards = scoreboards;
    })
}
