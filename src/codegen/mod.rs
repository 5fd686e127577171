//! From the optimized IR to machine code.

mod binary;
mod budget;
mod code;
mod code_text;
mod collectives;
mod control;
mod convention;
mod emit;
mod in_flight;
mod peephole;
mod reconverge;
pub mod regalloc;
mod regions;
mod retarget;
mod schedule;
pub mod select;
mod textures;
pub mod warpgroup;
mod waterfall;

pub use binary::encode;
pub use budget::{Bounds, RegisterPolicy};
pub use code::{Code, CodeBlock, Step};
pub use collectives::{barriers_named, synchronize_collectives};
pub use control::{Pace, add_control_words};
pub use convention::{apply_conventions, drop_descriptor, name_descriptor};
pub use emit::{Frame, emit};
pub use in_flight::has_flights;
pub use peephole::{pad_copies, pair_zeros};
pub use reconverge::reconverge;
pub use regions::{divide_into_regions, highest_register_limit, withhold_registers};
pub use retarget::retarget;
pub use schedule::{Ordering, schedule, schedule_code};
pub use textures::finish_textures;
pub use waterfall::{find_lone_lanes, serialize};
