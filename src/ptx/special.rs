//! The special registers, such as `%tid.x`.

use super::{Type, signatures::Requirement};

/// A component of a special register that is a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Axis {
    X,
    Y,
    Z,
}

/// A read-only register that the machine provides. The unused `.w` components become zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Special {
    Tid(Axis),
    Ntid(Axis),
    Ctaid(Axis),
    Nctaid(Axis),
    Clusterid(Axis),
    Nclusterid(Axis),
    ClusterCtaid(Axis),
    ClusterNctaid(Axis),
    ClusterCtarank,
    ClusterNctarank,
    IsExplicitCluster,
    Laneid,
    Warpid,
    Nwarpid,
    Smid,
    Nsmid,
    Gridid,
    LanemaskEq,
    LanemaskLe,
    LanemaskLt,
    LanemaskGe,
    LanemaskGt,
    Clock,
    ClockHi,
    Clock64,
    /// `%pm0` to `%pm7`.
    Pm(u8),
    /// `%pm0_64` to `%pm7_64`.
    Pm64(u8),
    /// `%envreg0` to `%envreg31`.
    Envreg(u8),
    Globaltimer,
    GlobaltimerLo,
    GlobaltimerHi,
    ReservedSmemOffsetBegin,
    ReservedSmemOffsetEnd,
    ReservedSmemOffsetCap,
    /// `%reserved_smem_offset_0` and `_1`.
    ReservedSmemOffset(u8),
    TotalSmemSize,
    AggrSmemSize,
    DynamicSmemSize,
    CurrentGraphExec,
    LocalityDomainId,
    Perctamemoryoffset,
    Perctamemorysize,
}

impl Special {
    /// The vector register called `name`, as a function of the component.
    pub(super) fn vector(name: &str) -> Option<fn(Axis) -> Self> {
        Some(match name {
            "%tid" => Self::Tid,
            "%ntid" => Self::Ntid,
            "%ctaid" => Self::Ctaid,
            "%nctaid" => Self::Nctaid,
            "%clusterid" => Self::Clusterid,
            "%nclusterid" => Self::Nclusterid,
            "%cluster_ctaid" => Self::ClusterCtaid,
            "%cluster_nctaid" => Self::ClusterNctaid,
            _ => return None,
        })
    }

    /// The scalar register called `name`.
    pub(super) fn scalar(name: &str) -> Option<Self> {
        let numbered = |prefix: &str, suffix: &str, count: u8| {
            name.strip_prefix(prefix)?
                .strip_suffix(suffix)?
                .parse()
                .ok()
                .filter(|&n: &u8| n < count)
        };
        Some(match name {
            "%cluster_ctarank" => Self::ClusterCtarank,
            "%cluster_nctarank" => Self::ClusterNctarank,
            "%is_explicit_cluster" => Self::IsExplicitCluster,
            "%laneid" => Self::Laneid,
            "%warpid" => Self::Warpid,
            "%nwarpid" => Self::Nwarpid,
            "%smid" => Self::Smid,
            "%nsmid" => Self::Nsmid,
            "%gridid" => Self::Gridid,
            "%lanemask_eq" => Self::LanemaskEq,
            "%lanemask_le" => Self::LanemaskLe,
            "%lanemask_lt" => Self::LanemaskLt,
            "%lanemask_ge" => Self::LanemaskGe,
            "%lanemask_gt" => Self::LanemaskGt,
            "%clock" => Self::Clock,
            "%clock_hi" => Self::ClockHi,
            "%clock64" => Self::Clock64,
            "%globaltimer" => Self::Globaltimer,
            "%globaltimer_lo" => Self::GlobaltimerLo,
            "%globaltimer_hi" => Self::GlobaltimerHi,
            "%reserved_smem_offset_begin" => Self::ReservedSmemOffsetBegin,
            "%reserved_smem_offset_end" => Self::ReservedSmemOffsetEnd,
            "%reserved_smem_offset_cap" => Self::ReservedSmemOffsetCap,
            "%total_smem_size" => Self::TotalSmemSize,
            "%aggr_smem_size" => Self::AggrSmemSize,
            "%dynamic_smem_size" => Self::DynamicSmemSize,
            "%locality_domain_id" => Self::LocalityDomainId,
            "%perctamemoryoffset" => Self::Perctamemoryoffset,
            "%perctamemorysize" => Self::Perctamemorysize,
            "%current_graph_exec" => Self::CurrentGraphExec,
            _ => (numbered("%pm", "", 8).map(Self::Pm))
                .or_else(|| numbered("%pm", "_64", 8).map(Self::Pm64))
                .or_else(|| numbered("%envreg", "", 32).map(Self::Envreg))
                .or_else(|| {
                    numbered("%reserved_smem_offset_", "", 2).map(Self::ReservedSmemOffset)
                })?,
        })
    }

    /// The type of the register's value.
    pub fn ty(self) -> Type {
        use Special::*;
        match self {
            IsExplicitCluster => Type::Pred,
            Gridid | Clock64 | Pm64(_) | Globaltimer | CurrentGraphExec | Perctamemoryoffset => {
                Type::U64
            }
            Envreg(_) => Type::B32,
            _ => Type::U32,
        }
    }

    /// Whether the register was narrower in old versions of PTX, and may still be read that way.
    pub(super) fn was_narrower(self) -> bool {
        use Special::*;
        matches!(self, Tid(_) | Ntid(_) | Ctaid(_) | Nctaid(_) | Gridid)
    }

    pub(super) fn requirement(self) -> Requirement {
        use Special::*;
        match self {
            Clusterid(_) | Nclusterid(_) | ClusterCtaid(_) | ClusterNctaid(_) | ClusterCtarank
            | ClusterNctarank | IsExplicitCluster => Requirement::since(7, 8, 90),
            ReservedSmemOffsetBegin
            | ReservedSmemOffsetEnd
            | ReservedSmemOffsetCap
            | ReservedSmemOffset(_) => Requirement::since(7, 6, 80),
            LocalityDomainId => Requirement::since(9, 5, 100),
            Perctamemoryoffset | Perctamemorysize => Requirement::since(9, 4, 80),
            AggrSmemSize => Requirement::since(8, 1, 90),
            CurrentGraphExec => Requirement::since(8, 0, 50),
            _ => Requirement::since(1, 0, 0),
        }
    }
}
