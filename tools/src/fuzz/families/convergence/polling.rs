//! Loops that wait for another thread, and the accesses by which they poll and signal.

use super::{scratch::Pointer, sleeps};
use crate::fuzz::{
    generator::Generator,
    program::{Class, Register, Value},
};

pub const TEST_WAIT: &str = "mbarrier.test_wait.b64";

/// Repeats the lines that `poll` adds until they set the predicate that it is given.
pub fn spin(generator: &mut Generator, poll: impl FnOnce(&mut Generator, Register)) {
    let (again, done) = (generator.label("POLL"), generator.temporary(Class::Predicate));
    generator.lines(format!("{again}:"));
    generator.perhaps_in_callee(|generator| poll(generator, done));
    if generator.one_in(3) {
        let out = generator.label("SEEN");
        generator.lines(format!("@{done} bra {out};"));
        sleeps::perhaps(generator);
        generator.lines(format!("bra {again};\n{out}:"));
    } else {
        generator.lines(format!("@!{done} bra {again};"));
    }
}

/// Waits for a phase of an mbarrier to end. `phase` is its parity, or a state of 64 bits.
pub fn wait_for_phase(generator: &mut Generator, barrier: Pointer, phase: Value) {
    let is_state = matches!(phase, Value::Register(Register { class: Class::B64, .. }));
    let (Pointer { register, space }, parity) = (barrier, if is_state { "" } else { ".parity" });
    let (name, hint) = match generator.supports("mbarrier.try_wait.b64") {
        true => generator.pick(&[("test", ""), ("try", ""), ("try", ", 300"), ("try", ", 20000")]),
        false => ("test", ""),
    };
    spin(generator, |generator, done| {
        generator.lines(format!(
            "mbarrier.{name}_wait{parity}{space}.b64 {done}, [{register}], {phase}{hint};"
        ));
    });
}

/// A way to read and write a word that other threads of the block use at the same time.
#[derive(Clone, Copy)]
pub struct Signal {
    access: Access,
    scope: &'static str,
    /// Whether it also orders the accesses around it.
    is_ordering: bool,
}

#[derive(Clone, Copy)]
enum Access {
    Volatile,
    /// A relaxed load, store or atomic, with a fence where order matters.
    Fenced {
        is_atomic: bool,
    },
    /// One that acquires or releases by itself where order matters.
    Qualified {
        is_atomic: bool,
    },
}

impl Signal {
    pub fn any(generator: &mut Generator, is_ordering: bool) -> Self {
        let is_atomic = generator.one_in(3);
        let (fenced, qualified) = (Access::Fenced { is_atomic }, Access::Qualified { is_atomic });
        let access = generator.pick(&[Access::Volatile, fenced, qualified, qualified]);
        Self { access, scope: generator.pick(&["cta", "gpu"]), is_ordering }
    }

    /// The qualifiers of an atomic that is to acquire or release, as `order` says.
    pub fn qualifiers(self, order: &str) -> String {
        let is_qualified = self.is_ordering && matches!(self.access, Access::Qualified { .. });
        format!(".{}.{}", if is_qualified { order } else { "relaxed" }, self.scope)
    }

    /// Adds the fence that follows a successful poll or precedes a signal, if they need one.
    pub fn fence(self, generator: &mut Generator) {
        if self.is_ordering && !matches!(self.access, Access::Qualified { .. }) {
            generator.lines(format!("fence.acq_rel.{};", self.scope));
        }
    }

    /// Waits until the low byte of the word at `offset` equals `expected`, and returns the word.
    pub fn wait_for(
        self,
        generator: &mut Generator,
        Pointer { register, space }: Pointer,
        offset: usize,
        expected: Value,
    ) -> Register {
        let (word, qualifiers) = (generator.temporary(Class::B32), self.qualifiers("acquire"));
        let operands = format!("{word}, [{register}+{offset}]");
        let load = match self.access {
            Access::Volatile => format!("ld.volatile{space}.b32 {operands};"),
            Access::Fenced { is_atomic: true } | Access::Qualified { is_atomic: true } => {
                format!("atom{qualifiers}{space}.add.u32 {operands}, 0;")
            }
            _ => format!("ld{qualifiers}{space}.b32 {operands};"),
        };
        spin(generator, |generator, done| {
            generator.lines(format!(
                "{load}\nand.b32 %offset, {word}, 255;\nsetp.eq.u32 {done}, %offset, {expected};"
            ));
        });
        self.fence(generator);
        word
    }

    pub fn store(
        self,
        generator: &mut Generator,
        Pointer { register, space }: Pointer,
        offset: usize,
        value: Value,
        class: Class,
    ) {
        let (operands, qualifiers) =
            (format!("[{register}+{offset}], {value}"), self.qualifiers("release"));
        self.fence(generator);
        let store = match self.access {
            Access::Volatile => format!("st.volatile{space}.{class} {operands};"),
            Access::Fenced { is_atomic: true } | Access::Qualified { is_atomic: true }
                if class != Class::B16 =>
            {
                let old = generator.temporary(class);
                format!("atom{qualifiers}{space}.exch.{class} {old}, {operands};")
            }
            _ => format!("st{qualifiers}{space}.{class} {operands};"),
        };
        generator.lines(store);
    }
}
