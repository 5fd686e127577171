//! The forms of `tex.grad` that the hardware lacks: those with three axes or a depth comparison.
//!
//! They need the idle lanes of a quad, which Hopper lends only to the driver. That has a function
//! for each form.

use warpsmith_cubin::GRADIENT_FUNCTIONS;

use super::{
    Lowering, Outcome, Refusal,
    operands::{Words, sides},
    passing::Shape,
};
use crate::{
    ir::{Build, Traits},
    ptx::{self, Modifier},
};

const GEOMETRIES: [Modifier; 7] = {
    use Modifier::*;
    [Dim1, Dim2, Array1, Array2, Dim3, Cube, ArrayCube]
};
/// The position of the offsets or the depth, after the result, the texel and the gradients.
const FIRST_OPTION: usize = 4;

const VECTOR: Shape = Shape { words: 4, alignment: 16, is_unsized: false };
/// Whether the texel is resident, and then its components.
const RESULT: Shape = Shape { words: 8, ..VECTOR };

/// The name of the driver's function for a `tex`, if it needs one.
pub fn driver_function(instruction: &ptx::Instruction) -> Option<String> {
    let geometry = instruction.find(&GEOMETRIES).filter(|_| instruction.has(Modifier::Grad))?;
    let options = &instruction.operands[FIRST_OPTION..];
    let has_offsets = options.first().is_some_and(is_vector);
    let has_depth = options.last().is_some_and(|last| !is_vector(last));
    if !has_depth && !matches!(geometry, Modifier::Dim3 | Modifier::Cube | Modifier::ArrayCube) {
        return None;
    }
    let word = |is_present: bool, text| if is_present { text } else { "" };
    let residency = word(*sides(&instruction.operands[0])[1] != ptx::Operand::Sink, "pred_");
    let (offsets, depth) = (word(has_offsets, "_offset"), word(has_depth, "_depth_compare"));
    let data = match instruction.types[0] {
        ptx::Type::F16x2 => ptx::Type::F16,
        ty => ty,
    };
    let coordinates = instruction.types[1];
    Some(format!(
        "{GRADIENT_FUNCTIONS}{residency}{geometry}_v4_{data}_{coordinates}{offsets}{depth}"
    ))
}

/// What the linker knows the function by.
pub fn signature(name: &str) -> String {
    let options = [("_offset", "b16"), ("_depth_compare", "i")];
    let options = options.into_iter().filter(|(word, _)| name.contains(word));
    options.fold("#b32lb16b16b16".to_owned(), |text, (_, letters)| text + letters)
}

fn is_vector(operand: &ptx::Operand) -> bool {
    matches!(operand, ptx::Operand::Vector(_))
}

impl Lowering<'_> {
    /// Has the driver's function `name` do a fetch.
    pub fn fetch_by_driver(&mut self, instruction: &ptx::Instruction, name: &str) -> Outcome {
        let Some(callee) = self.surroundings.layout.implied_call(name) else {
            let message = "'tex.grad' with three axes or a depth comparison needs sm_90";
            return Err(Refusal::Because(message.into()));
        };
        self.take_any(&GEOMETRIES);
        self.take_any(&[Modifier::V2, Modifier::V4]);
        self.take(Modifier::Grad);
        self.unguard();
        let (handle, coordinates) = self.whole_texel(&instruction.operands[1])?;
        let mut arguments = vec![self.words_of(handle), coordinates];
        let mut shapes = vec![Shape::scalar(2), VECTOR];
        for operand in &instruction.operands[2..] {
            let is_depth = shapes.len() >= FIRST_OPTION && !is_vector(operand);
            shapes.push(if is_depth { Shape::scalar(1) } else { VECTOR });
            arguments.push(self.read_packed(operand, ptx::Type::B32)?);
        }
        let address = super::call::address_in_table(callee);
        let returned: Vec<Words> =
            self.call_out((callee, address), Traits::empty(), &arguments, [&shapes, &[RESULT]]);
        let [data, is_resident] = sides(&instruction.operands[0]);
        if *is_resident != ptx::Operand::Sink {
            let truth = self.is_nonzero(returned[0][0]);
            self.write(is_resident, truth)?;
        }
        self.write_packed(data, instruction.types[0], &returned[0][1..])
    }
}
