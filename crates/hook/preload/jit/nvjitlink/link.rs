//! nvJitLink gets a cubin in place of each PTX input.
//!
//! Code for link-time optimization goes through a link of its own, which stops at PTX. If there are
//! other inputs, a third link joins them with the cubin that is made of that.

use std::ffi::{CStr, CString};

use super::real::{Input, JitLink};
use crate::{
    driver::{Handle, Status, check},
    images,
    jit::Order,
    job::{Answer, Caller, Task},
};

const PTX_COMPILE_ERROR: Status = 4;

// The types of input.
const CUBIN: u32 = 1;
const PTX: u32 = 2;
const LTO_IR: u32 = 3;
const FATBIN: u32 = 4;
const LIBRARY: u32 = 6;
const ANY: u32 = 10;
/// How code for link-time optimization starts: in NVIDIA's container, and as plain bitcode.
const LTO_MAGICS: [&[u8]; 3] = [b"\xedCN\x7f", b"BC\xc0\xde", b"\xde\xc0\x17\x0b"];

/// A link that is to end in a cubin.
pub struct Link {
    order: Order,
    /// nvJitLink's own.
    options: Vec<CString>,
    /// What the library has been given, for link-time optimization and otherwise.
    lto_inputs: Vec<Input>,
    other_inputs: Vec<Input>,
    /// The PTX and the cubins that the result is made from.
    sources: Vec<Vec<u8>>,
    /// The result, unless the library has it.
    pub cubin: Option<Vec<u8>>,
    /// What goes before the library's own logs.
    pub info_log: String,
    pub error_log: String,
}

impl Link {
    pub fn new(options: &[&CStr], release: [u32; 2]) -> Option<Self> {
        let (mut architecture, mut for_ptxas) = (None, Vec::new());
        for word in options.iter().map(|word| word.to_string_lossy()) {
            match word.split_once('=').unwrap_or((&word, "")) {
                ("-ptx", _) => return None,
                ("-arch", name) => architecture = Some(name.to_owned()),
                ("-Xptxas", option) => for_ptxas.push(option.into()),
                ("-verbose", _) => for_ptxas.push("-v".into()),
                ("-device-stack-protector", "") => for_ptxas.push(format!("{word}=true")),
                (
                    "-maxrregcount"
                    | "-device-stack-protector"
                    | "-g"
                    | "-lineinfo"
                    | "-O0"
                    | "-O3",
                    _,
                ) => {
                    for_ptxas.push(word.into());
                }
                _ => {}
            }
        }
        let architectures = vec![architecture.filter(|it| it.starts_with("sm_"))?];
        let (lto_inputs, other_inputs, sources, cubin, info_log, error_log) = Default::default();
        Some(Self {
            order: Order { caller: Caller::JitLink, release, architectures, options: for_ptxas },
            options: options.iter().map(|&it| it.into()).collect(),
            lto_inputs,
            other_inputs,
            sources,
            cubin,
            info_log,
            error_log,
        })
    }

    /// `as_given` hands the input to the library as the program did.
    pub fn add(
        &mut self,
        real: JitLink,
        handle: Handle,
        input: Input,
        as_given: impl Fn() -> Status,
    ) -> Result<(), Status> {
        let Input { kind, bytes, name } = &input;
        let optimizes = self.options().any(|option| option == c"-lto");
        let task = if optimizes { Task::AssembleUnlessLto } else { Task::Assemble };
        let is_ir = LTO_MAGICS.iter().any(|magic| bytes.starts_with(magic));
        let is_ptx = matches!(*kind, PTX | ANY) && !is_ir && images::is_ptx(bytes);
        let is_container = matches!(*kind, FATBIN..=LIBRARY | ANY) && images::is_container(bytes);
        let answer = match *kind {
            LTO_IR => Answer::Lto,
            ANY if is_ir => Answer::Lto,
            _ if is_ptx || is_container => self.order.with(&["-c"]).ask(task, bytes),
            _ => Answer::Pass,
        };
        self.sources.extend((is_ptx || images::is_elf(bytes)).then(|| bytes.clone()));
        let is_lto = answer == Answer::Lto;
        match self.accept(answer)? {
            Some(bytes) => {
                let cubin = Input { kind: CUBIN, bytes, name: name.clone() };
                real.add_input(handle, &cubin).map(|()| self.other_inputs.push(cubin))
            }
            None if is_lto => check(as_given()).map(|()| self.lto_inputs.push(input)),
            None => check(as_given()).map(|()| self.other_inputs.push(input)),
        }
    }

    pub fn complete(&mut self, real: JitLink, handle: Handle) -> Result<(), Status> {
        self.cubin = if self.lto_inputs.is_empty() { None } else { self.optimize(real)? };
        if self.cubin.is_none() {
            real.link(handle)?;
        }
        let cubin = self.cubin.clone().or_else(|| real.fetch(handle, "LinkedCubin").ok());
        self.order.report(&cubin.unwrap_or_default(), &self.sources);
        Ok(())
    }

    /// The result of a link with link-time optimization, unless that is left to the library.
    fn optimize(&mut self, real: JitLink) -> Result<Option<Vec<u8>>, Status> {
        let offer = self.order.ask(Task::Offer, &[]);
        if offer != Answer::Accepted {
            if crate::is_watched() {
                self.sources.extend(self.optimized_ptx(real));
            }
            return self.accept(offer);
        }
        let ptx = self.optimized_ptx(real).map_err(|(status, log)| {
            self.error_log += &log;
            status
        })?;
        let is_whole = self.other_inputs.is_empty();
        let order = if is_whole { self.order.clone() } else { self.order.with(&["-c"]) };
        let cubin = self.accept(order.ask(Task::Assemble, &ptx))?;
        self.sources.push(ptx);
        match cubin {
            Some(cubin) if !is_whole => self.link_with_others(real, cubin),
            _ => Ok(cubin),
        }
    }

    fn optimized_ptx(&self, real: JitLink) -> Result<Vec<u8>, (Status, String)> {
        real.link_aside(self.options().chain([c"-ptx"]), self.lto_inputs.iter(), "LinkedPtx")
    }

    fn link_with_others(
        &mut self,
        real: JitLink,
        cubin: Vec<u8>,
    ) -> Result<Option<Vec<u8>>, Status> {
        let optimized = Input { kind: CUBIN, bytes: cubin, name: c"lto".into() };
        let options = self.options().filter(|&option| option != c"-lto");
        let inputs = [&optimized].into_iter().chain(&self.other_inputs);
        real.link_aside(options, inputs, "LinkedCubin").map(Some).or_else(|(_, log)| {
            // On the way to PTX, each function was dropped that no optimized kernel calls.
            let what = b"link-time optimization of functions that other inputs call";
            self.accept(self.order.ask(Task::Concede, what)).inspect_err(|_| self.error_log += &log)
        })
    }

    fn options(&self) -> impl Iterator<Item = &CStr> {
        self.options.iter().map(CString::as_c_str)
    }

    /// Gives the cubin of an answer that has one, and keeps its log.
    fn accept(&mut self, answer: Answer) -> Result<Option<Vec<u8>>, Status> {
        match answer {
            Answer::Assembled { image, log } => {
                self.info_log += &log;
                Ok(Some(image))
            }
            Answer::Refused { log } => {
                self.error_log += &log;
                Err(PTX_COMPILE_ERROR)
            }
            _ => Ok(None),
        }
    }
}
