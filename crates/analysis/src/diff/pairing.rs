//! Decides which kernel of one side is set against which of the other.

use std::collections::{BTreeMap, BTreeSet};

use warpsmith_hints::lasting_name;

use super::{Side, kernel::Kernel};

pub struct Pair<'a> {
    pub module: &'a str,
    /// Its place among the kernels of its module, name and architecture, from one.
    pub number: usize,
    pub before: Option<&'a Kernel>,
    pub after: Option<&'a Kernel>,
}

/// Pairs kernels of one module, name and architecture. Only two files for one architecture each are
/// compared across architectures, since nothing else can be meant.
pub fn pair<'a>(before: &'a Side, after: &'a Side) -> Vec<Pair<'a>> {
    let is_plain = |side: &Side| {
        let architectures = side.kernels().map(|it| it.1.architecture.to_string());
        !side.is_folder && BTreeSet::from_iter(architectures).len() == 1
    };
    let is_crossing = is_plain(before) && is_plain(after);
    let mut groups = BTreeMap::<_, [Vec<&Kernel>; 2]>::new();
    for (index, side) in [before, after].into_iter().enumerate() {
        for (module, kernel) in side.kernels() {
            let architecture = (!is_crossing).then(|| kernel.architecture.to_string());
            let key = (module, lasting_name(&kernel.name), architecture);
            groups.entry(key).or_default()[index].push(kernel);
        }
    }
    let pairs = groups.into_iter().flat_map(|((module, ..), [old, new])| {
        let numbered = pair_namesakes(&old, &new).into_iter().zip(1..);
        numbered.map(move |((before, after), number)| Pair { module, number, before, after })
    });
    pairs.collect()
}

/// Kernels of one name, such as an autotuner's variants, come in no lasting order. The most alike
/// are paired first.
fn pair_namesakes<'a>(
    old: &[&'a Kernel],
    new: &[&'a Kernel],
) -> Vec<(Option<&'a Kernel>, Option<&'a Kernel>)> {
    let all = (0..old.len()).flat_map(|one| (0..new.len()).map(move |other| (one, other)));
    let mut candidates = Vec::from_iter(all);
    candidates.sort_by_cached_key(|&(one, other)| distance(old[one], new[other]));
    let (mut partners, mut single) = (vec![None; old.len()], Vec::from_iter(new.iter().map(Some)));
    for (one, other) in candidates {
        if partners[one].is_none() {
            partners[one] = single[other].take().copied();
        }
    }
    let added = single.into_iter().flatten().map(|&kernel| (None, Some(kernel)));
    old.iter().copied().map(Some).zip(partners).chain(added).collect()
}

/// The launch says more about a variant than its length does, which a spill changes too.
fn distance(one: &Kernel, other: &Kernel) -> impl Ord + use<> {
    let gap =
        |one: Option<u32>, other: Option<u32>| one.zip(other).map_or(0, |it| it.0.abs_diff(it.1));
    (
        one.code != other.code,
        gap(one.threads, other.threads),
        gap(one.dynamic_shared_bytes, other.dynamic_shared_bytes),
        one.code.len().abs_diff(other.code.len()),
    )
}
