//! Probes of the forms whose operands cannot be arbitrary: addresses, policies and barriers.
//!
//! An address differs from run to run, so one that is a result is judged by what it points to.

use fastrand::Rng;
use warpsmith::ptx::{Modifier, Opcode, Space, Type};

use super::{
    batch::BLOCK,
    forms::Entry,
    probe::{Probe, Register},
    values::Domain,
};

const SPACES: [Space; 5] = [Space::Global, Space::Shared, Space::Local, Space::Const, Space::Param];

pub fn has_scene(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(opcode, Prefetch | Prefetchu | Applypriority | Createpolicy | Bar | Barrier)
        || matches!(opcode, Isspacep | Cvta | Mapa | Getctarank | Membar | Fence | Nanosleep)
}

/// None if the form needs more than one block, or a tensor map.
pub fn probe(entry: &Entry, random: &mut Rng) -> Option<Probe> {
    use Opcode::*;
    let mut scene = Scene { probe: Probe::bare(entry.mnemonic.clone()), entry, random };
    let operands = match entry.mnemonic.opcode {
        Cvta => scene.conversion(),
        Isspacep => {
            let space = SPACES[scene.random.usize(..SPACES.len())];
            let address = scene.generic(space);
            format!("{}, {address}", scene.probe.output(1, Type::Pred))
        }
        Mapa | Getctarank => scene.cluster_address()?,
        Createpolicy => scene.policy(),
        Bar | Barrier => scene.barrier()?,
        _ => scene.bystander()?,
    };
    scene.probe.instruction = format!("{} {operands};", entry.mnemonic);
    Some(scene.probe)
}

fn name(space: Space) -> &'static str {
    match space {
        Space::Shared => "shared",
        Space::Local => "local",
        Space::Const => "const",
        Space::Param => "param",
        _ => "global",
    }
}

struct Scene<'s> {
    probe: Probe,
    entry: &'s Entry,
    random: &'s mut Rng,
}

impl Scene<'_> {
    fn has(&self, modifier: Modifier) -> bool {
        self.entry.mnemonic.modifiers.contains(&modifier)
    }

    /// A register that `operation` sets from `source` beforehand.
    fn prepared(&mut self, bits: u32, operation: &str, source: &str) -> Register {
        let register = self.probe.register(bits);
        self.probe.around[0] += &format!("{operation} {register}, {source};");
        register
    }

    /// A constant, in place or in a register.
    fn constant(&mut self, ty: Type, text: &str) -> String {
        match self.random.bool() {
            true => self.prepared(ty.bits(), &format!("mov.{ty}"), text).to_string(),
            false => text.into(),
        }
    }

    /// The address in `space` of a word that tells the threads apart, where that is possible.
    fn own(&mut self, space: Space) -> Register {
        let address = match space {
            Space::Shared => self.prepared(64, "cvt.u64.u32", "%shared"),
            Space::Param => self.prepared(64, "mov.u64", "uniforms"),
            _ => self.prepared(64, "mov.u64", &format!("%{}", name(space))),
        };
        if !matches!(space, Space::Const | Space::Param) {
            let mark = self.probe.register(32);
            self.probe.lane_input(mark, Domain::of(Type::B32), 0);
            self.probe.around[0] += &format!("st.{}.b32 [{address}], {mark};", name(space));
        }
        address
    }

    /// Half the time it passes through memory, so that neither assembler can tell its space.
    fn generic(&mut self, space: Space) -> Register {
        let own = self.own(space).to_string();
        let address = self.prepared(64, &format!("cvta.{}.u64", name(space)), &own);
        if self.random.bool() {
            return address;
        }
        self.probe.around[0] += &format!("st.volatile.global.u64 [%global+40], {address};");
        self.prepared(64, "ld.volatile.global.u64", "[%global+40]")
    }

    /// Reads the word at `address` afterwards. `space` is empty or a modifier.
    fn follow(&mut self, space: &str, address: Register) {
        let word = self.probe.output(32, Type::B32);
        self.probe.around[1] += &format!("ld{space}.b32 {word}, [{address}];");
    }

    fn conversion(&mut self) -> String {
        let space = self.entry.mnemonic.space(0).unwrap_or(Space::Global);
        let result = self.probe.register(64);
        let (source, result_space) = match self.has(Modifier::To) {
            true if self.has(Modifier::SharedCluster) => {
                (self.generic(space), ".shared::cluster".into())
            }
            true => (self.generic(space), format!(".{}", name(space))),
            false => (self.own(space), String::new()),
        };
        self.follow(&result_space, result);
        format!("{result}, {source}")
    }

    fn cluster_address(&mut self) -> Option<String> {
        let bits = self.entry.mnemonic.types[0].bits();
        let (source, space) = match (self.has(Modifier::SharedCluster), bits) {
            (false, 32) => return None,
            (false, _) => (self.generic(Space::Shared), ""),
            (true, _) => {
                let own = self.own(Space::Shared).to_string();
                (self.prepared(bits, &format!("cvt.u{bits}.u64"), &own), ".shared::cluster")
            }
        };
        if self.entry.mnemonic.opcode == Opcode::Getctarank {
            return Some(format!("{}, {source}", self.probe.output(32, Type::U32)));
        }
        let result = self.probe.register(bits);
        self.follow(space, result);
        Some(format!("{result}, {source}, {}", self.constant(Type::U32, "0")))
    }

    fn policy(&mut self) -> String {
        let policy = self.probe.output(64, Type::B64);
        match self.entry.form.operands[1..] {
            [] => policy.to_string(),
            [fraction] if fraction.ty == Type::F32 => {
                let fraction = self.random.u8(1..=32) as f32 / 32.0;
                let text = format!("0f{:08x}", fraction.to_bits());
                format!("{policy}, {}", self.constant(Type::F32, &text))
            }
            [_] => format!("{policy}, {}", self.constant(Type::B64, "0x14f0000000000000")),
            _ => {
                let start = 0x7f00_0000_0000 + self.random.u64(..1 << 32);
                let start = self.prepared(64, "mov.u64", &start.to_string());
                let total = self.random.u32(1 << 30..) >> self.random.u32(..24);
                let sizes = [self.random.u32(1..=total), total];
                let [primary, total] = sizes.map(|it| self.constant(Type::U32, &it.to_string()));
                format!("{policy}, [{start}], {primary}, {total}")
            }
        }
    }

    fn barrier(&mut self) -> Option<String> {
        if self.has(Modifier::Warp) {
            return Some(self.constant(Type::B32, "-1"));
        }
        if self.has(Modifier::Arrive) || self.has(Modifier::Cluster) {
            return None;
        }
        let (expected, reduces) = (&self.entry.form.operands, self.has(Modifier::Red));
        let number = self.random.u8(..16).to_string();
        let mut operands = vec![self.constant(Type::U32, &number)];
        if expected.len() == if reduces { 4 } else { 2 } {
            operands.push(self.constant(Type::U32, &BLOCK.to_string()));
        }
        if reduces {
            // Some blocks are unanimous for it, one is divided, and the rest are against.
            let bound = self.random.usize(BLOCK..4 * BLOCK);
            let vote = self.prepared(1, "setp.lt.u32", &format!("%thread, {bound}"));
            operands.push(format!("{}{vote}", if self.random.bool() { "!" } else { "" }));
            let result = self.probe.output(expected[0].ty.bits(), expected[0].ty);
            operands.insert(0, result.to_string());
        }
        Some(operands.join(", "))
    }

    /// A hint, a fence or a pause, which must leave memory as it is.
    fn bystander(&mut self) -> Option<String> {
        let Entry { mnemonic, form } = self.entry;
        let space = mnemonic.space(0).unwrap_or(Space::Global);
        let address = self.own(space);
        self.follow(&format!(".{}", name(space)), address);
        Some(match mnemonic.opcode {
            _ if form.operands.is_empty() => String::new(),
            Opcode::Nanosleep => self.constant(Type::U32, "20"),
            Opcode::Applypriority => "[%inputs], 128".into(),
            Opcode::Fence => return None,
            _ if self.has(Modifier::Tensormap) => return None,
            _ => format!("[{address}]"),
        })
    }
}
