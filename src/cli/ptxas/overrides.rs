//! The options that override what the module says.

use super::arguments::number;
use crate::{
    pipeline::overrides::{CacheOverride, Overrides},
    ptx::Modifier,
};

#[derive(clap::Args)]
pub(super) struct OverrideArguments {
    /// Assemble only these kernels
    #[arg(long, alias = "e", value_name = "KERNEL,...", value_delimiter = ',')]
    entry: Vec<String>,
    /// The cache operator of global and generic loads that name none
    #[arg(long, alias = "dlcm", value_name = "ca|cg|cs|lu|cv", value_parser = load_cache)]
    def_load_cache: Option<Modifier>,
    /// The same, also in place of one that a load names
    #[arg(long, alias = "flcm", value_name = "ca|cg|cs|lu|cv", value_parser = load_cache)]
    force_load_cache: Option<Modifier>,
    /// The cache operator of global and generic stores that name none
    #[arg(long, alias = "dscm", value_name = "wb|cg|cs|wt", value_parser = store_cache)]
    def_store_cache: Option<Modifier>,
    /// The same, also in place of one that a store names
    #[arg(long, alias = "fscm", value_name = "wb|cg|cs|wt", value_parser = store_cache)]
    force_store_cache: Option<Modifier>,
    /// The largest block of each kernel that states no block size
    #[arg(long, alias = "maxntid", value_name = "X[,Y[,Z]]", value_parser = block_shape)]
    maxntid: Option<[u32; 3]>,
    /// The blocks that must fit a multiprocessor, for each kernel that does not say
    #[arg(long, alias = "minnctapersm", value_name = "N", value_parser = count)]
    minnctapersm: Option<u32>,
    /// Let -maxntid, -minnctapersm and -maxrregcount replace what a kernel states
    #[arg(long, alias = "override-directive-values")]
    override_directive_values: bool,
    /// Warn about each instruction that uses double precision
    #[arg(long, alias = "warn-double-usage")]
    warn_on_double_precision_use: bool,
}

impl OverrideArguments {
    pub fn resolve(&self, limits_registers: bool, warnings: &mut Vec<String>) -> Overrides {
        let max_threads = self.maxntid.filter(|shape| !shape.contains(&0));
        let min_blocks = self.minnctapersm.filter(|&count| count > 0);
        let conflicts = [
            (self.force_load_cache.and(self.def_load_cache).is_some(), "-flcm", "-dlcm"),
            (self.force_store_cache.and(self.def_store_cache).is_some(), "-fscm", "-dscm"),
            (limits_registers && max_threads.is_some(), "-maxrregcount", "-maxntid"),
            (limits_registers && min_blocks.is_some(), "-maxrregcount", "-minnctapersm"),
        ];
        for (_, winner, loser) in conflicts.into_iter().filter(|conflict| conflict.0) {
            warnings.push(format!("Option {loser} is ignored, since {winner} is given"));
        }
        let cache = |forced: Option<Modifier>, default| {
            let is_forced = forced.is_some();
            forced.or(default).map(|operator| CacheOverride { operator, is_forced })
        };
        Overrides {
            entries: self.entry.clone(),
            load_cache: cache(self.force_load_cache, self.def_load_cache),
            store_cache: cache(self.force_store_cache, self.def_store_cache),
            max_threads: max_threads.filter(|_| !limits_registers),
            min_blocks: min_blocks.filter(|_| !limits_registers),
            replaces_directives: self.override_directive_values,
            warns_about_doubles: self.warn_on_double_precision_use,
            ..Overrides::default()
        }
    }
}

fn load_cache(text: &str) -> Result<Modifier, String> {
    use Modifier::*;
    cache_operator(text, "load", &[Ca, Cg, Cs, Lu, Cv])
}

fn store_cache(text: &str) -> Result<Modifier, String> {
    use Modifier::*;
    cache_operator(text, "store", &[Wb, Cg, Cs, Wt])
}

fn cache_operator(text: &str, access: &str, choices: &[Modifier]) -> Result<Modifier, String> {
    let operator = text.parse().ok().filter(|operator| choices.contains(operator));
    operator.ok_or_else(|| format!("Value '{text}' is not a cache operator of a {access}"))
}

fn count(text: &str) -> Result<u32, String> {
    number(text)?.try_into().map_err(|_| format!("'{text}': expected a count"))
}

fn block_shape(text: &str) -> Result<[u32; 3], String> {
    match text.split(',').map(count).collect::<Result<Vec<_>, _>>()?[..] {
        [x] => Ok([x, 1, 1]),
        [x, y] => Ok([x, y, 1]),
        [x, y, z] => Ok([x, y, z]),
        _ => Err(format!("'{text}': expected at most three numbers for option 'maxntid'")),
    }
}
