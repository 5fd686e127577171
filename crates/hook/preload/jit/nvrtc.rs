//! NVRTC is asked for PTX where the program has asked for a cubin, and the cubin is made of that.

use std::ffi::{CStr, CString, c_char, c_int};

use super::{Order, Output, Table, fetch, text, with_nul, words};
use crate::{
    driver::{Handle, SUCCESS, Status, call},
    job::{Answer, Caller, Task},
    libraries::{Library, interpose},
};

const COMPILATION_ERROR: Status = 6;

interpose! {
    Nvrtc, [("", "")];
    nvrtcCompileProgram => compile(program: Handle, count: c_int, options: *const *const c_char);
    nvrtcGetCUBINSize => cubin_size(program: Handle, size: *mut usize);
    nvrtcGetCUBIN => cubin(program: Handle, cubin: *mut u8);
    nvrtcGetProgramLogSize => log_size(program: Handle, size: *mut usize);
    nvrtcGetProgramLog => log(program: Handle, log: *mut u8);
    nvrtcDestroyProgram => destroy(program: *mut Handle);
}

/// What a program's latest compilation came to, if warpsmith took part.
struct Results {
    cubin: Vec<u8>,
    log: Vec<u8>,
}

static PROGRAMS: Table<Results> = Table::new();

/// What NVRTC's options come to.
#[derive(Default)]
struct Translation {
    /// None if no cubin is asked for.
    architecture: Option<String>,
    /// Those that NVRTC would give its assembler.
    for_ptxas: Vec<String>,
    /// The same options, for a virtual architecture.
    for_nvrtc: Vec<CString>,
}

impl Translation {
    fn of(options: &[&CStr]) -> Self {
        let mut result =
            Self { for_nvrtc: options.iter().map(|&it| it.into()).collect(), ..Self::default() };
        let (mut debugs, mut optimizes, mut stops_early) = (false, false, false);
        let mut pending = options.iter().map(|word| word.to_string_lossy()).enumerate();
        while let Some((index, word)) = pending.next() {
            let (name, attached) =
                word.split_once('=').map_or((&*word, None), |it| (it.0, Some(it.1)));
            // The value, and the index of the word that has it.
            let mut value = || match attached {
                Some(value) => (index, value.to_owned()),
                None => pending.next().map_or((index, String::new()), |it| (it.0, it.1.into())),
            };
            let mut pass_on = |option: &str| result.for_ptxas.push(option.into());
            match name {
                "-arch" | "--gpu-architecture" => {
                    let (index, value) = value();
                    result.architecture = Some(value).filter(|it| it.starts_with("sm_"));
                    let word = options[index].to_string_lossy().replace("sm_", "compute_");
                    result.for_nvrtc[index] = CString::new(word).unwrap_or_default();
                }
                "-Xptxas" | "--ptxas-options" => pass_on(&value().1),
                "-maxrregcount"
                | "--maxrregcount"
                | "-fmad"
                | "--fmad"
                | "-device-stack-protector"
                | "--device-stack-protector" => pass_on(&format!("{name}={}", value().1)),
                "-rdc" | "--relocatable-device-code" if value().1 == "true" => pass_on("-c"),
                "-dc" | "--device-c" => pass_on("-c"),
                "-ewp"
                | "--extensible-whole-program"
                | "-lineinfo"
                | "--generate-line-info"
                | "-w"
                | "--disable-warnings" => pass_on(name),
                "-G" | "--device-debug" => debugs = true,
                "-dopt" | "--dopt" => optimizes = true,
                "-dlto" | "--dlink-time-opt" | "-optix-ir" | "--optix-ir" => stops_early = true,
                _ => {}
            }
        }
        result.for_ptxas.extend(debugs.then(|| if optimizes { "-lineinfo" } else { "-g" }.into()));
        Self { architecture: result.architecture.filter(|_| !stops_early), ..result }
    }
}

#[derive(Clone, Copy)]
struct Nvrtc(Library);

impl Nvrtc {
    const INTERNAL_ERROR: Status = 11;

    unsafe fn compile(
        self,
        program: Handle,
        count: c_int,
        options: *const *const c_char,
    ) -> Status {
        let compile = |options: *const *const c_char| {
            call!(self.0.find(c"nvrtcCompileProgram"), program, count, options)
        };
        PROGRAMS.remove(program);
        let words = unsafe { words(count.max(0) as usize, options) }.unwrap_or_default();
        let Translation { architecture: Some(architecture), for_ptxas, for_nvrtc } =
            Translation::of(&words)
        else {
            return compile(options);
        };
        let (caller, architectures) = (Caller::Nvrtc, vec![architecture]);
        let order = Order { caller, release: self.release(), architectures, options: for_ptxas };
        let offer = order.ask(Task::Offer, &[]);
        let virtual_options = Vec::from_iter(for_nvrtc.iter().map(|it| it.as_ptr()));
        let status =
            compile(if offer == Answer::Pass { options } else { virtual_options.as_ptr() });
        if status != SUCCESS {
            return status;
        }
        let ptx = self.fetch(program, c"nvrtcGetPTXSize", c"nvrtcGetPTX");
        let answer =
            if offer == Answer::Accepted { order.ask(Task::Assemble, &ptx) } else { offer };
        let (status, cubin, own_log) = match answer {
            Answer::Assembled { image, log } => (SUCCESS, image, log),
            Answer::Refused { log } => (COMPILATION_ERROR, Vec::new(), log),
            _ => {
                order.report(&self.fetch(program, c"nvrtcGetCUBINSize", c"nvrtcGetCUBIN"), &[ptx]);
                return SUCCESS;
            }
        };
        order.report(&cubin, &[ptx]);
        let log = text(&self.fetch(program, c"nvrtcGetProgramLogSize", c"nvrtcGetProgramLog"));
        PROGRAMS.insert(program, Results { cubin, log: with_nul(&(log + &own_log)) });
        status
    }

    fn release(self) -> [u32; 2] {
        let (mut major, mut minor) = (0, 0);
        call!(self.0.find(c"nvrtcVersion"), &raw mut major, &raw mut minor);
        [major, minor]
    }

    fn fetch(self, program: Handle, size_of: &CStr, copy: &CStr) -> Vec<u8> {
        let size_of = |size| call!(self.0.find(size_of), program, size);
        fetch(size_of, |to| call!(self.0.find(copy), program, to)).unwrap_or_default()
    }

    /// Answers from the program's results, or else has the function of that name answer.
    unsafe fn give(
        self,
        name: &CStr,
        program: Handle,
        part: fn(&Results) -> &[u8],
        output: Output,
    ) -> Status {
        let given = PROGRAMS.with(program, |results| unsafe { output.give(part(results)) });
        given.flatten().unwrap_or_else(|| call!(self.0.find(name), program, output.pointer()))
    }

    unsafe fn cubin_size(self, program: Handle, size: *mut usize) -> Status {
        unsafe { self.give(c"nvrtcGetCUBINSize", program, |it| &it.cubin, Output::Size(size)) }
    }

    unsafe fn cubin(self, program: Handle, cubin: *mut u8) -> Status {
        unsafe { self.give(c"nvrtcGetCUBIN", program, |it| &it.cubin, Output::Bytes(cubin)) }
    }

    unsafe fn log_size(self, program: Handle, size: *mut usize) -> Status {
        unsafe { self.give(c"nvrtcGetProgramLogSize", program, |it| &it.log, Output::Size(size)) }
    }

    unsafe fn log(self, program: Handle, log: *mut u8) -> Status {
        unsafe { self.give(c"nvrtcGetProgramLog", program, |it| &it.log, Output::Bytes(log)) }
    }

    unsafe fn destroy(self, program: *mut Handle) -> Status {
        if let Some(&program) = unsafe { program.as_ref() } {
            PROGRAMS.remove(program);
        }
        call!(self.0.find(c"nvrtcDestroyProgram"), program)
    }
}
