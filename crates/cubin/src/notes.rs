//! What a cubin says of the tool that made it, and of the machines that can run it.

use object::elf;
use warpsmith_isa::{Architecture, Suffix};

use crate::{
    InstructionClass,
    conventions::INSTRUCTION_SET_VERSION,
    format::*,
    image::{SectionIndex, add_string, pad, words_to_bytes},
    records::{Records, Value},
    sections::Sections,
    write::Writer,
};

/// A bit for each chip of a family that may run the code as it is. The B300 has other latencies
/// than the B200, so code for the B200 never names it. The RTX 50 series and the GB10 have the same.
fn fitting_chips(architecture: Architecture) -> u32 {
    match architecture.number {
        100 => 0x1,
        120 => 0x50,
        _ => 0,
    }
}

impl Writer<'_> {
    pub(crate) fn write_notes(&mut self) {
        const NOTE_VERSION: u32 = 2;
        const TARGET_KIND: u32 = 1000;
        const TOOL_KIND: u32 = 2000;
        let Sections { notes, compatibility, .. } = *self.sections;
        let Some([tool_note, target_note]) = notes else { return };
        let (architecture, release) = (self.cubin.architecture, self.cubin.cuda_release);
        let (number, is_cuda_13) = (u32::from(architecture.number) << 16, release.is_cuda_13());
        let (version, target) = match is_cuda_13 {
            true => (NOTE_VERSION, vec![number | NOTE_VERSION, release.number()]),
            false => (release.number(), vec![number | 1, 1, 1]),
        };

        // The input's name, the tool, its version, its build and its options.
        let options = format!("-arch {architecture} ");
        let mut strings = Vec::new();
        let offsets = ["", "warpsmith", env!("CARGO_PKG_VERSION"), "", &options]
            .map(|text| add_string(&mut strings, text));
        let tool = [words_to_bytes(&[version]), words_to_bytes(&offsets), strings].concat();
        self.write_note(tool_note, TOOL_KIND, tool);

        self.write_note(target_note, TARGET_KIND, words_to_bytes(&target));
        self.image[target_note].header.sh_link = tool_note.0;
        let Some(compatibility) = compatibility else { return };
        self.image[target_note].header.sh_flags |= elf::SHF_INFO_LINK;
        self.image[target_note].header.sh_info = compatibility.0;

        let mut records = Records::default();
        let is_specific = architecture.suffix == Suffix::Specific;
        if is_cuda_13 {
            records.add_raw(COMPATIBILITY_SPECIFIC_TARGET, Value::Byte(is_specific.into()));
        }
        let needs = self.cubin.kernels.iter().map(|kernel| kernel.requirements);
        let class = needs.clone().map(|needs| needs.class).max().unwrap_or_default();
        records.add_raw(COMPATIBILITY_CLASS, Value::Byte(class as u8));
        records.add_raw(5, Value::Byte(5 + u8::from(class == InstructionClass::IntegerTensor)));
        if is_cuda_13 {
            records.add_raw(7, Value::Short(INSTRUCTION_SET_VERSION));
        }
        let tensor_maps = needs.fold(0, |bits, needs| {
            bits | (u8::from(needs.uses_tensor_maps) * TENSOR_MAPS_USED)
                | (u8::from(needs.edits_tensor_maps) * TENSOR_MAPS_EDITED)
        });
        records.add_raw(COMPATIBILITY_TENSOR_MAPS, Value::Byte(tensor_maps));
        records.add_raw(6, Value::Byte(1));
        if is_cuda_13 {
            records
                .add_raw(COMPATIBILITY_CHIPS, Value::Words(vec![fitting_chips(architecture), 0]));
        }
        self.image[compatibility].contents = records.0;
    }

    fn write_note(&mut self, section: SectionIndex, kind: u32, mut description: Vec<u8>) {
        const OWNER: &[u8] = b"NVIDIA Corp\0";
        let size = pad(&mut description, 4) as u32;
        let header = words_to_bytes(&[OWNER.len() as u32, size, kind]);
        self.image[section].contents = [&header, OWNER, &description].concat();
        self.image.add_section_symbol(section);
    }
}
