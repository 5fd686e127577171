//! The directives between a function's parameters and its body.

use super::{Checked, Checker, refuse_name};
use crate::ptx::{
    Directive, Directives,
    signatures::Requirement,
    syntax::{self, Header, Name},
};

impl Checker<'_> {
    pub(super) fn directives(&mut self, header: &Header, is_kernel: bool) -> Directives {
        let mut directives = Directives::default();
        for directive in &header.directives {
            match directive {
                syntax::Directive::Pragma(strings) => {
                    directives.keeps_rolled |= self.forbids_unrolling(strings);
                }
                // It names the language of the source, and changes no code.
                syntax::Directive::Text(name) | syntax::Directive::Tuning(name, _)
                    if name.text == ".language" =>
                {
                    self.report(self.require(Requirement::since(9, 2, 0), *name));
                }
                syntax::Directive::Text(name) => {
                    self.report::<()>(refuse_name(*name, "Directive {} takes no string"));
                }
                syntax::Directive::Tuning(name, values) => {
                    let outcome = self.tune(&mut directives, *name, values, is_kernel);
                    self.report(outcome);
                }
            }
        }
        self.report(check_together(&directives, header));
        directives
    }

    fn tune(
        &mut self,
        directives: &mut Directives,
        name: Name,
        values: &[u32],
        is_kernel: bool,
    ) -> Checked {
        use Directive::*;
        let Ok(directive) = name.text.parse() else {
            return refuse_name(name, "Unknown directive {}");
        };
        let extents = || Some([0, 1, 2].map(|axis| values.get(axis).copied().unwrap_or(1)));
        match (directive, values) {
            (PreservedRegisters | PreservedControlRegisters, [_]) => {
                self.module.own_convention.get_or_insert((directive, name.span));
            }
            (BlockMemory, &[bytes]) => directives.block_memory = Some(bytes),
            _ if values.contains(&0) => {
                return refuse_name(name, "Positive non-zero value expected for {}");
            }
            (NoReturn, []) => directives.no_return = true,
            (MaxRegisters, &[count]) => directives.max_registers = Some(count),
            (MinBlocks, &[count]) => directives.min_blocks = Some(count),
            (MaxThreads, [_] | [_, _] | [_, _, _]) => directives.max_threads = extents(),
            (RequiredThreads, [_] | [_, _] | [_, _, _]) => directives.required_threads = extents(),
            (RequiredCluster, [_] | [_, _] | [_, _, _]) => directives.required_cluster = extents(),
            (MaxClusterRank, &[rank]) => directives.max_cluster_rank = Some(rank),
            (ExplicitCluster, []) => directives.explicit_cluster = true,
            (BlocksAreClusters, []) => directives.blocks_are_clusters = true,
            _ => return refuse_name(name, "Wrong number of values for directive {}"),
        }
        let (is_for_kernels, requirement) = match directive {
            PreservedRegisters | PreservedControlRegisters => (false, Requirement::since(9, 0, 80)),
            NoReturn => (false, Requirement::since(6, 4, 30)),
            BlockMemory => (true, Requirement::since(9, 4, 80)),
            BlocksAreClusters => (true, Requirement::since(9, 0, 90)),
            RequiredCluster | MaxClusterRank | ExplicitCluster => {
                (true, Requirement::since(7, 8, 90))
            }
            MaxThreads | RequiredThreads | MinBlocks | MaxRegisters => {
                (true, Requirement::since(1, 0, 0))
            }
        };
        if is_for_kernels != is_kernel {
            let kind = if is_for_kernels { ".entry" } else { ".func" };
            return refuse_name(name, &format!("Directive {{}} is allowed only for {kind}"));
        }
        self.require(requirement, name)
    }
}

/// The rules that concern more than one directive.
fn check_together(directives: &Directives, header: &Header) -> Checked {
    let Directives { max_threads, required_threads, required_cluster, max_cluster_rank, .. } =
        *directives;
    let message = if max_threads.and(required_threads).is_some() {
        "Conflicting directives: .maxntid and .reqntid"
    } else if max_cluster_rank.and(required_cluster).is_some() {
        "Conflicting directives: .reqnctapercluster and .maxclusterrank"
    } else if directives.blocks_are_clusters && required_threads.and(required_cluster).is_none() {
        "Directive .blocksareclusters needs .reqntid and .reqnctapercluster"
    } else if directives.no_return && !header.returns.is_empty() {
        "Directive .noreturn is not allowed for '{}', which has a result"
    } else {
        return Ok(());
    };
    refuse_name(header.name, message)
}
