//! Addresses that are computed from a pointer into one space or buffer, and point into another.
//! An assembler that follows the wrong operand takes them for the wrong space, or for read-only.

use super::memory::through_pointer;
use crate::fuzz::{
    generator::Generator,
    machine::{Region, SLOT},
    program::Class,
};

const REGIONS: [Region; 3] = [Region::Global, Region::Shared, Region::Local];

pub fn step(generator: &mut Generator) {
    let region = generator.pick(&REGIONS);
    let [p, q, t] = [(); 3].map(|()| generator.temporary(Class::B64).to_string());
    // `q` points to the thread's slot, and `p` to anything else.
    let mut setup = pointer(generator, region, &q);
    let (other, choice) = (generator.pick(&REGIONS), generator.register(Class::Predicate));
    let is_chosen = generator.one_in(3);
    setup += &match !is_chosen && generator.one_in(4) {
        true => format!("cvta.global.u64 {p}, %table;\n"),
        false => pointer(generator, other, &p),
    };
    if is_chosen {
        let ones = format!("selp.b64 {t}, -1, 0, {choice};\n");
        setup += &match generator.random.u8(..4) {
            0 => format!(
                "{ones}and.b64 {q}, {q}, {t};\nnot.b64 {t}, {t};\nand.b64 {p}, {p}, {t};\n\
                 or.b64 %address, {p}, {q};\n"
            ),
            1 => format!(
                "{ones}sub.u64 {q}, {q}, {p};\nand.b64 {q}, {q}, {t};\nadd.u64 %address, {p}, {q};\n"
            ),
            2 => format!(
                "sub.u64 {q}, {q}, {p};\nselp.b64 {t}, {q}, 0, {choice};\nadd.u64 %address, {p}, {t};\n"
            ),
            _ => format!(
                "selp.b64 {t}, 1, 0, {choice};\nsub.u64 {q}, {q}, {p};\n\
                 mad.lo.u64 %address, {q}, {t}, {p};\n"
            ),
        };
        return through_pointer(generator, setup, String::new(), move |block, thread| {
            Ok(if block.read(choice, thread)? != 0 { region } else { other })
        });
    }
    setup += &match generator.random.u8(..5) {
        0 => format!("sub.u64 {t}, {q}, {p};\nadd.u64 %address, {p}, {t};\n"),
        1 => format!("sub.u64 {t}, {p}, {q};\nsub.u64 %address, {p}, {t};\n"),
        2 => format!("xor.b64 {t}, {p}, {q};\nxor.b64 %address, {t}, {p};\n"),
        3 => format!("add.u64 {t}, {p}, {q};\nsub.u64 %address, {t}, {p};\n"),
        // The distance that `p` has gone from its base is added to another base.
        _ => format!(
            "mad.wide.u32 {t}, %thread, {SLOT}, {p};\nsub.u64 {t}, {t}, {p};\n\
             mad.wide.s32 {q}, %thread, -{SLOT}, {q};\nadd.u64 %address, {t}, {q};\n"
        ),
    };
    let mut space = String::new();
    if generator.one_in(3) {
        space = format!(".{}", region.name());
        setup += &format!("cvta.to{space}.u64 %address, %address;\n");
    }
    through_pointer(generator, setup, space, move |_, _| Ok(region));
}

/// The lines that put the generic address of the thread's slot in `register`, at times by way of
/// arithmetic that hides where it came from.
fn pointer(generator: &mut Generator, region: Region, register: &str) -> String {
    let hiding = match generator.random.u8(..4) {
        0 => format!(
            "cvt.u64.u32 %other, %threads;\nand.b64 %other, %other, 1;\n\
             xor.b64 {register}, {register}, %other;\n"
        ),
        _ => String::new(),
    };
    region.generic_slot(register) + &hiding
}
