//! Matches an instruction against the forms of its mnemonic.

use std::{borrow::Cow, rc::Rc};

use rustc_hash::FxHashMap;

use super::{
    Checked,
    body::BodyChecker,
    operand::{Fault, Resolved},
    refuse,
};
use crate::{
    Diagnostic,
    ptx::{
        Guard, Instruction, Modifier, Module, Opcode, Operand, Operands, Register, RegisterId,
        Statement, Type, hints,
        limits::excerpt,
        signatures::{Expected, Kind, Mnemonic, MnemonicError, Unmet},
        syntax,
    },
};

/// The mnemonics met so far. A module has few, so each is looked up in the table only once.
pub(super) type Mnemonics<'source> = FxHashMap<Cow<'source, str>, Rc<Known>>;

/// A mnemonic and its forms, those that the module's header allows first.
pub(super) struct Known {
    mnemonic: Mnemonic,
    forms: Vec<(Vec<Expected>, Option<Unmet>)>,
}

impl Known {
    fn new(text: &str, module: &Module) -> Result<Self, MnemonicError> {
        let mnemonic: Mnemonic = text.parse()?;
        let forms = mnemonic.forms()?.into_iter().map(|form| {
            let mut requirements = form.requirements.iter();
            let unmet = requirements.find_map(|it| it.check(module.version, module.target).err());
            (form.operands, unmet)
        });
        let mut forms: Vec<_> = forms.collect();
        forms.sort_by_key(|(_, unmet)| unmet.is_some());
        Ok(Self { mnemonic, forms })
    }
}

/// Why some operands do not fit a form.
pub(super) struct Misfit<'source> {
    /// The position of the operand at fault, unless their number is.
    pub position: Option<usize>,
    pub fault: Fault<'source>,
}

impl<'source> BodyChecker<'_, 'source> {
    pub(super) fn instruction(
        &mut self,
        written: &syntax::Instruction<'source>,
        operands: &[syntax::Operand<'source>],
    ) -> Checked {
        self.span = written.span;
        let known = self.known(written)?;
        let guard = written.guard.map(|(name, negated)| self.guard(name, negated)).transpose()?;
        let operands = match known.mnemonic.opcode {
            Opcode::Call => self.call(operands)?.into(),
            _ => self.best_form(&known, &written.mnemonic, operands)?,
        };
        let Mnemonic { opcode, ref modifiers, .. } = known.mnemonic;
        if matches!(opcode, Opcode::Shfl | Opcode::Vote) && !modifiers.contains(&Modifier::Sync) {
            let message = format!(
                "Instruction '{opcode}' without '.sync' may produce unpredictable results \
                 on sm_70 and later architectures"
            );
            self.checker.warn(self.span, message);
        }
        self.emit(guard, known.mnemonic.clone(), operands);
        Ok(())
    }

    fn known(&mut self, written: &syntax::Instruction<'source>) -> Checked<Rc<Known>> {
        if let Some(known) = self.checker.mnemonics.get(&*written.mnemonic) {
            return Ok(known.clone());
        }
        let known = Known::new(&written.mnemonic, &self.checker.module);
        let known = Rc::new(known.map_err(|error| self.bad_mnemonic(&written.mnemonic, &error))?);
        self.checker.mnemonics.insert(written.mnemonic.clone(), known.clone());
        Ok(known)
    }

    fn bad_mnemonic(&self, mnemonic: &str, error: &MnemonicError) -> Diagnostic {
        let advice = match error {
            MnemonicError::Opcode(word) => hints::for_opcode(word).map(|advice| (word, advice)),
            MnemonicError::Unknown(word) => {
                hints::for_modifier(word, mnemonic).map(|advice| (word, advice))
            }
            _ => None,
        };
        let hint =
            advice.map(|(word, advice)| hints::about(word, self.checker.source, self.span, advice));
        Diagnostic::error(self.span, error.to_string()).with_hint(hint)
    }

    fn unknown_symbol(&self, name: &str) -> Diagnostic {
        let advice = hints::for_symbol(name, self.checker.scopes.recent());
        let hint = hints::about(name, self.checker.source, self.span, advice);
        Diagnostic::error(self.span, Fault::Unknown(name).to_string()).with_hint(Some(hint))
    }

    fn guard(&mut self, name: &'source str, negated: bool) -> Checked<Guard> {
        match self.resolve(name) {
            Ok(Resolved::Register(register, Type::Pred)) => Ok(Guard { register, negated }),
            Ok(Resolved::Special(special)) if special.ty() == Type::Pred => {
                self.checker
                    .require(special.requirement(), syntax::Name { text: name, span: self.span })?;
                let register = self.temporary(
                    (Opcode::Mov, None, Type::Pred),
                    Type::Pred,
                    &[Operand::Special(special)],
                );
                Ok(Guard { register, negated })
            }
            Ok(_) => {
                refuse(self.span, format!("Predicate expression expected, not '{}'", excerpt(name)))
            }
            Err(Fault::Unknown(name)) => Err(self.unknown_symbol(name)),
            Err(fault) => refuse(self.span, fault.to_string()),
        }
    }

    /// The operands as the first form that they fit takes them. If they fit none, the error is
    /// about the form that they came closest to.
    fn best_form(
        &mut self,
        known: &Known,
        mnemonic: &str,
        written: &[syntax::Operand<'source>],
    ) -> Checked<Operands> {
        let mut closest = Misfit { position: None, fault: Fault::Count };
        let length = self.body.statements.len();
        for (form, unmet) in known.forms.iter().filter(|(form, _)| form.len() == written.len()) {
            match (self.operands(&known.mnemonic, form, written), unmet) {
                (Ok(operands), None) => return Ok(operands),
                (Ok(_), Some(unmet)) => {
                    return refuse(self.span, format!("Instruction '{mnemonic}' {unmet}"));
                }
                (Err(misfit), _) if misfit.position > closest.position => closest = misfit,
                (Err(_), _) => {}
            }
            self.body.statements.truncate(length);
        }
        self.refuse_operands(mnemonic, closest)
    }

    fn operands(
        &mut self,
        mnemonic: &Mnemonic,
        form: &[Expected],
        written: &[syntax::Operand<'source>],
    ) -> Result<Operands, Misfit<'source>> {
        let mut operands = Operands::with_capacity(form.len());
        for (position, (expected, operand)) in form.iter().zip(written).enumerate() {
            let checked = match expected.kind {
                Kind::Address(space) => self.address(operand, mnemonic, space),
                Kind::Texture | Kind::Surface | Kind::Tensor => self.indexed(operand, expected),
                Kind::Endpoint => self.endpoint(operand, expected),
                Kind::Handle => self.handle(operand),
                _ => self.operand(operand, expected),
            };
            let checked = checked.and_then(|checked| self.in_its_space(checked, mnemonic));
            operands.push(checked.map_err(|fault| Misfit { position: Some(position), fault })?);
        }
        Ok(operands)
    }

    pub(super) fn refuse_operands<T>(&self, mnemonic: &str, misfit: Misfit) -> Checked<T> {
        let start = format!("Arguments mismatch for instruction '{mnemonic}'");
        refuse(
            self.span,
            match misfit {
                Misfit { fault: Fault::Unknown(name), .. } => return Err(self.unknown_symbol(name)),
                Misfit { position: Some(position), fault } => {
                    format!("{start}: operand {} {fault}", position + 1)
                }
                Misfit { position: None, fault } => format!("{start}: {fault}"),
            },
        )
    }

    fn emit(&mut self, guard: Option<Guard>, mnemonic: Mnemonic, operands: Operands) {
        let Mnemonic { opcode, types, modifiers, shape } = mnemonic;
        let (span, location) = (self.span, self.location);
        let instruction =
            Instruction { guard, opcode, types, modifiers, shape, operands, span, location };
        self.body.statements.push(Statement::Instruction(instruction));
    }

    /// Adds an instruction that computes a new register of type `result` for the one being checked.
    pub(super) fn temporary(
        &mut self,
        (opcode, modifier, ty): (Opcode, Option<Modifier>, Type),
        result: Type,
        sources: &[Operand],
    ) -> RegisterId {
        let register = self.body.registers.push(Register { name: "%temporary", ty: result });
        let (types, modifiers) = ([ty].into_iter().collect(), modifier.into_iter().collect());
        let operands = [&[Operand::Register(register)], sources].concat().into();
        self.emit(None, Mnemonic { opcode, types, modifiers, shape: None }, operands);
        register
    }
}
