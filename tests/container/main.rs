//! Cubins survive being written and read, and damaged ones are refused without a panic.

mod annotations;
#[path = "../common/mod.rs"]
mod common;
mod layout;
mod lines;
mod linking;
mod textures;

use proptest::{prelude::*, test_runner::RngSeed};
use warpsmith::Architecture;
use warpsmith_cubin::*;

fn variable(name: &str, storage: Storage, contents: Option<Vec<u8>>) -> Variable {
    Variable {
        name: name.into(),
        storage,
        size: 16,
        alignment: 8,
        linkage: if contents.is_some() { Linkage::Visible } else { Linkage::Local },
        contents,
        addresses: Vec::new(),
    }
}

fn plain_kernel(name: &str) -> Kernel {
    Kernel {
        name: name.into(),
        code: (0..16).collect(),
        register_count: 4,
        generation: warpsmith_isa::Generation::Sm90,
        ..Kernel::default()
    }
}

/// A module that uses every field.
fn sample() -> Cubin {
    let mut table = variable("table", Storage::Global, Some(vec![7; 16]));
    table.addresses = vec![StoredAddress {
        offset: 8,
        symbol: Symbol::Variable(2),
        addend: 4,
        is_generic: true,
        byte: None,
    }];
    let kernel = Kernel {
        linkage: Linkage::Weak,
        register_limit: Some(40),
        frame_size: 16,
        stack_size: 48,
        shared_size: Some(132),
        shared_alignment: 16,
        barrier_count: 2,
        parameters: vec![Parameter { offset: 0, size: 8 }, Parameter { offset: 48, size: 128 }],
        references: vec![1, 0],
        max_threads: Some([64, 2, 1]),
        required_threads: Some([32, 1, 1]),
        cluster_shape: Some([2, 1, 1]),
        is_explicit_cluster: true,
        max_cluster_rank: Some(4),
        literals: vec![1, 2, 3, 4],
        exits: vec![0x20, 0x40],
        system_calls: vec![(0x10, "vprintf".into())],
        indirect_branches: vec![(0x30, vec![0x40, 0x50]), (0x60, vec![0x70])],
        warp_synchronizations: vec![WarpSynchronization { offset: 0x50, mask_register: Some(3) }],
        warp_wide_instructions: vec![0x70],
        mbarrier_accesses: vec![MbarrierAccess {
            offset: 0x20,
            operation: MbarrierOperation::TryWait,
            base: 2,
            uniform_base: 6,
            scale: 2,
            displacement: -8,
        }],
        mbarrier_operands: vec![MbarrierOperand { offset: 0x20, register: 9, is_phase: true }],
        half_atomics: vec![(0x30, 11)],
        uses_wmma: true,
        sparse_mma_kinds: 0x12,
        functions: vec![Function { name: "$full$f".into(), offset: 128, size: 32, frame_size: 8 }],
        ..plain_kernel("full")
    };
    let large =
        Kernel { parameters: vec![Parameter { offset: 0, size: 30000 }], ..plain_kernel("large") };
    Cubin {
        kernels: vec![kernel, large],
        variables: vec![
            table,
            variable("counter", Storage::Managed, None),
            variable("weights", Storage::Constant { offset: 8 }, Some(vec![9; 16])),
        ],
        address_table: vec![Symbol::Variable(1), Symbol::Function("vprintf".into())],
        references: vec![
            Reference { name: "image".into(), kind: ReferenceKind::Texture },
            Reference { name: "canvas".into(), kind: ReferenceKind::Surface },
        ],
        ..Cubin::new(Architecture::SM_90A)
    }
}

#[test]
fn every_field_survives() {
    assert_eq!(Cubin::read(&sample().write()).unwrap(), sample());
}

/// ptxas has these with `-g`, and `asm` must write them back.
#[test]
fn a_program_keeps_the_relocation_of_a_return_address() {
    const LOW_WORD_OF_ADDRESS: u32 = 56;
    let symbol = Symbol::Function("k".into());
    let relocations =
        vec![Relocation { offset: 0x10, symbol, part: AddressPart::Low, addend: 0x40 }];
    let kernels = vec![Kernel { relocations, ..plain_kernel("k") }];
    let cubin = Cubin { kernels, ..Cubin::new(Architecture::SM_90) };
    let bytes = cubin.write();
    assert_eq!(Cubin::read(&bytes).unwrap(), cubin);
    let elf = goblin::elf::Elf::parse(&bytes).unwrap();
    let kinds = elf.shdr_relocs.iter().flat_map(|table| table.1.iter()).map(|it| it.r_type);
    assert_eq!(Vec::from_iter(kinds), [LOW_WORD_OF_ADDRESS]);
}

#[test]
fn more_sections_than_the_header_can_count_survive() {
    let kernels = (0..33_000).map(|index| plain_kernel(&format!("k{index}"))).collect();
    let cubin = Cubin { kernels, ..sample() };
    assert!(Cubin::read(&cubin.write()).unwrap() == cubin);
}

#[test]
fn lists_longer_than_a_record_survive() {
    let offsets = Vec::from_iter((0..40_000).map(|index| 16 * index));
    let indirect_branches = vec![(0, offsets.clone())];
    let kernels = vec![Kernel { exits: offsets, indirect_branches, ..plain_kernel("long") }];
    let cubin = Cubin { kernels, ..sample() };
    assert!(Cubin::read(&cubin.write()).unwrap() == cubin);
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    let bytes = sample().write();
    for length in (0..bytes.len()).step_by(7) {
        assert!(Cubin::read(&bytes[..length]).is_err(), "{length} bytes were accepted");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damage_never_panics(changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..8)) {
        let mut cubin = sample();
        cubin.kernels.truncate(1);
        let mut bytes = cubin.write();
        for (place, value) in changes {
            *place.get_mut(&mut bytes) = value;
        }
        if let Ok(read) = Cubin::read(&bytes) {
            prop_assert!(read.kernels.iter().all(|kernel| !kernel.code.is_empty()));
        }
    }
}
