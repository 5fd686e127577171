//! Finds the form and layout that an instruction is written in.

use strum::EnumCount;

use crate::{
    Address, EncodeError, Generation, Instruction, Modifier, Modifiers, Opcode, Operand,
    OperandKind, Register,
    form::{Choice, Field, Form, Layout},
    slot::{AddressFields, BaseSuffix, Place, Slot},
    table,
};

impl Generation {
    /// Whether code for it may have `opcode` with these modifiers and these kinds of sources, before
    /// that is [respelled](Self::respell). Sources that have a default may be left out.
    ///
    /// The generation's own forms count only for modifiers that the reference lacks.
    pub fn accepts(self, opcode: Opcode, modifiers: Modifiers, sources: &[OperandKind]) -> bool {
        let members = Members::new(modifiers);
        let takes_modifiers = |form: &Form| members.encode(form).is_ok();
        let takes_all = |form: &Form| {
            let fits = |place: &Place, index: usize| place.kind(form) == Some(sources[index]);
            let binds =
                |layout| bind_sources(form, layout, modifiers, sources.len(), fits).is_some();
            form.layouts_on(self).any(binds) && takes_modifiers(form)
        };
        let reference = || table::forms_of(opcode).filter(|form| form.is_reference());
        let mut own = table::forms_of(opcode)
            .filter(|form| !form.is_reference() && form.generations.contains(self));
        reference().any(takes_all) || own.any(takes_all) && !reference().any(takes_modifiers)
    }

    /// Whether every form of an access has room for this offset in its one address.
    pub fn holds_offset(self, opcode: Opcode, modifiers: Modifiers, offset: i32) -> bool {
        let members = Members::new(modifiers);
        let forms = table::forms_of(opcode)
            .filter(|form| form.exists_on(self, modifiers) && members.encode(form).is_ok());
        forms.flat_map(|form| form.layouts).all(|layout| match layout.places[0] {
            Place::Address(fields) => fields.offset.holds(offset.into()),
            _ => true,
        })
    }
}

/// Whether the instruction's generation has its opcode with its modifiers.
pub fn exists(&Instruction { opcode, modifiers, generation, .. }: &Instruction) -> bool {
    let members = Members::new(modifiers);
    table::forms_of(opcode)
        .any(|form| form.exists_on(generation, modifiers) && members.encode(form).is_ok())
}

/// For each slot, the index of its result or source. `None` stands for the default.
type Positions = [Option<u8>; Form::MAX_SLOTS];

/// An instruction, with the form and layout that fit it.
pub(crate) struct Selection<'a> {
    pub instruction: &'a Instruction,
    pub form: &'static Form,
    pub layout: &'static Layout,
    pub modifier_bits: u128,
    positions: Positions,
}

/// A slot of a [`Selection`].
pub(crate) struct Filled {
    pub slot: &'static Slot,
    pub place: &'static Place,
    /// `None` where the slot holds no operand.
    pub operand: Option<Operand>,
    /// Which of the instruction's results or sources it is, unless it was left out.
    pub position: Option<u8>,
}

impl<'a> Selection<'a> {
    pub fn new(instruction: &'a Instruction) -> Result<Self, EncodeError> {
        let Instruction { opcode, modifiers, sources, generation, .. } = instruction;
        let members = Members::new(*modifiers);
        let mut error = EncodeError::Modifiers(*opcode, *modifiers);
        for form in table::forms_of(*opcode).filter(|form| form.exists_on(*generation, *modifiers))
        {
            let Ok(modifier_bits) = members.encode(form) else { continue };
            let fits = |place: &Place, index: usize| admits(form, place, &sources[index]);
            for layout in form.layouts_on(*generation) {
                if let Some(positions) = bind_sources(form, layout, *modifiers, sources.len(), fits)
                    && let Some(positions) = bind_results(form, &instruction.results, positions)
                {
                    return Ok(Self { instruction, form, layout, modifier_bits, positions });
                }
            }
            error = EncodeError::Operands(*opcode);
        }
        Err(error)
    }

    /// The slots, in printed order.
    pub fn slots(&self) -> impl Iterator<Item = Filled> {
        self.form.slots.iter().zip(self.positions).map(|(slot, position)| {
            let place = self.layout.place(slot);
            let operand = match position.map(usize::from) {
                Some(index) if slot.is_result => Some(self.instruction.results[index].into()),
                Some(index) => Some(self.instruction.sources[index]),
                None => slot.default_at(self.form, place),
            };
            Filled { slot, place, operand, position }
        })
    }

    /// The field's value in this instruction.
    pub fn choice(&self, field: &'static Field) -> &'static Choice {
        let value = field.bits.get(self.modifier_bits);
        let mut choices = field.choices.iter();
        choices.find(|choice| u64::from(choice.value) == value).unwrap_or(&field.choices[0])
    }
}

/// Gives each source, in order, the next slot that it fits. A slot that is passed over must have a
/// default.
fn bind_sources(
    form: &Form,
    layout: &Layout,
    modifiers: Modifiers,
    count: usize,
    fits: impl Fn(&Place, usize) -> bool,
) -> Option<Positions> {
    let mut positions = Positions::default();
    let mut next = 0;
    for (slot, position) in form.slots.iter().zip(&mut positions) {
        let place = layout.place(slot);
        if slot.is_result || matches!(place, Place::Absent | Place::Keyword) {
            continue;
        }
        if next < count && fits(place, next) {
            *position = Some(next as u8);
            next += 1;
        }
        if position.is_none() || slot.is_ignored(modifiers) {
            slot.default_at(form, place)?;
        }
    }
    (next == count).then_some(positions)
}

/// Results list data before predicates, whatever their printed order.
fn bind_results(form: &Form, results: &[Register], mut positions: Positions) -> Option<Positions> {
    let data_count = results.iter().take_while(|result| !result.file.is_predicate()).count();
    let mut pending = [0..data_count, data_count..results.len()];
    for (slot, position) in form.slots.iter().zip(&mut positions) {
        let (true, Place::Register(field)) = (slot.is_result, slot.place) else { continue };
        let pending = &mut pending[usize::from(field.file.is_predicate())];
        match pending.next() {
            Some(index) if results[index].file != form.file(field.file) => return None,
            Some(index) => *position = Some(index as u8),
            None if slot.default.is_none() => return None,
            None => {}
        }
    }
    pending.iter().all(|pending| pending.is_empty()).then_some(positions)
}

fn admits(form: &Form, place: &Place, operand: &Operand) -> bool {
    match (place, operand) {
        (Place::Constant { index, .. }, Operand::Constant(constant)) => {
            constant.index.is_none_or(|given| index.is_some_and(|field| field.file == given.file))
        }
        (Place::Address(fields), Operand::Address(address)) => admits_address(fields, address),
        _ => place.kind(form) == Some(operand.kind()),
    }
}

fn admits_address(fields: &AddressFields, address: &Address) -> bool {
    let base = address.base;
    let base_fits = match fields.base_suffix {
        _ if fields.base.is_none() => base.is_null(),
        BaseSuffix::U32 => base.is_null() || base.count == 1,
        BaseSuffix::Wide if fields.descriptor.is_none() => !base.is_null() && base.count == 2,
        _ => true,
    };
    base_fits
        && fields.descriptor.is_some() == address.descriptor.is_some()
        && (fields.uniform.is_some() || address.uniform.is_none())
}

/// A set of modifiers, spread out for quick lookups.
struct Members {
    modifiers: Modifiers,
    words: [u64; Modifier::COUNT.div_ceil(64)],
}

struct Mismatch;

impl Members {
    fn new(modifiers: Modifiers) -> Self {
        let mut words = [0; _];
        for modifier in modifiers.iter() {
            words[modifier as usize / 64] |= 1 << (modifier as usize % 64);
        }
        Self { modifiers, words }
    }

    fn contains(&self, modifier: Modifier) -> bool {
        self.words[modifier as usize / 64] >> (modifier as usize % 64) & 1 != 0
    }

    /// The bits of the form's fields, if they account for every modifier.
    fn encode(&self, form: &Form) -> Result<u128, Mismatch> {
        let (mut word, mut spelled) = (0, 0);
        for field in form.fields {
            let longest = (field.choices.iter())
                .filter(|choice| choice.modifiers().iter().all(|&member| self.contains(member)))
                .max_by_key(|choice| choice.modifiers().len());
            spelled += longest.map_or(0, |choice| choice.modifiers().len());
            let choice = longest.or(field.choices.first().filter(|_| field.is_implied));
            word |= field.bits.place(choice.ok_or(Mismatch)?.value.into());
        }
        let is_whole = spelled == self.modifiers.len() && (form.allows)(self.modifiers);
        if is_whole { Ok(word) } else { Err(Mismatch) }
    }
}
