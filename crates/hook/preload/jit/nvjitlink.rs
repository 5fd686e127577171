//! nvJitLink gets a cubin in place of each PTX input.
//!
//! Code for link-time optimization goes through a link of its own, which stops at PTX. If there are
//! other inputs, a third link joins them with the cubin that is made of that.

use std::{
    ffi::{CStr, CString, c_char, c_void},
    slice,
};

use super::{Order, Output, Table, fetch, is_serving, text, with_nul, words};
use crate::{
    driver::{Handle, SUCCESS, Status, call, check},
    images,
    job::{Answer, Caller, Task},
    libraries::{Library, interpose},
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

// The header turns each name into one with the release that a program is built for.
interpose! {
    JitLink, [
        ("", ""), ("__", "_12_0"), ("__", "_12_1"), ("__", "_12_2"), ("__", "_12_3"),
        ("__", "_12_4"), ("__", "_12_5"), ("__", "_12_6"), ("__", "_12_7"),
        ("__", "_12_8"), ("__", "_12_9"), ("__", "_13_0"), ("__", "_13_1"),
        ("__", "_13_2"), ("__", "_13_3"), ("__", "_13_4"), ("__", "_13_5"),
        ("__", "_13_6"), ("__", "_13_7"), ("__", "_13_8"), ("__", "_13_9")
    ];
    nvJitLinkCreate => create(handle: *mut Handle, count: u32, options: *const *const c_char);
    nvJitLinkAddData => add_data(handle: Handle, kind: u32, data: *const u8, size: usize, name: *const c_char);
    nvJitLinkAddFile => add_file(handle: Handle, kind: u32, path: *const c_char);
    nvJitLinkComplete => complete(handle: Handle);
    nvJitLinkGetLinkedCubinSize => cubin_size(handle: Handle, size: *mut usize);
    nvJitLinkGetLinkedCubin => cubin(handle: Handle, cubin: *mut u8);
    nvJitLinkGetErrorLogSize => error_log_size(handle: Handle, size: *mut usize);
    nvJitLinkGetErrorLog => error_log(handle: Handle, log: *mut u8);
    nvJitLinkGetInfoLogSize => info_log_size(handle: Handle, size: *mut usize);
    nvJitLinkGetInfoLog => info_log(handle: Handle, log: *mut u8);
    nvJitLinkDestroy => destroy(handle: *mut Handle);
}

/// A function's name without its release.
pub fn plain_name(name: &[u8]) -> &[u8] {
    name.strip_prefix(b"__")
        .and_then(|rest| rest.split(|&byte| byte == b'_').next())
        .unwrap_or(name)
}

/// A link that is to end in a cubin.
struct Link {
    order: Order,
    /// nvJitLink's own.
    options: Vec<CString>,
    /// What the library has been given, for link-time optimization and otherwise.
    lto_inputs: Vec<Input>,
    other_inputs: Vec<Input>,
    /// The PTX and the cubins that the result is made from.
    sources: Vec<Vec<u8>>,
    /// The result, unless the library has it.
    cubin: Option<Vec<u8>>,
    /// What goes before the library's own logs.
    info_log: String,
    error_log: String,
}

struct Input {
    kind: u32,
    bytes: Vec<u8>,
    name: CString,
}

static LINKS: Table<Link> = Table::new();

impl Link {
    fn new(options: &[&CStr], release: [u32; 2]) -> Option<Self> {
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

    fn has_option(&self, option: &CStr) -> bool {
        self.options.iter().any(|it| **it == *option)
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

#[derive(Clone, Copy)]
struct JitLink(Library);

impl JitLink {
    const INTERNAL_ERROR: Status = 6;

    /// Every release has the functions of the first one of its major version.
    fn find(self, name: &str) -> *mut c_void {
        let names = ["13", "12"].map(|major| format!("__nvJitLink{name}_{major}_0"));
        let names = names.into_iter().chain([format!("nvJitLink{name}")]).flat_map(CString::new);
        names.map(|name| self.0.find(&name)).find(|it| !it.is_null()).unwrap_or_default()
    }

    fn release(self) -> [u32; 2] {
        // The first releases cannot be asked.
        let (mut major, mut minor) = (12, 0);
        call!(self.find("Version"), &raw mut major, &raw mut minor);
        [major, minor]
    }

    fn fetch(self, handle: Handle, what: &str) -> Result<Vec<u8>, Status> {
        let size_of = |size| call!(self.find(&format!("Get{what}Size")), handle, size);
        fetch(size_of, |to| call!(self.find(&format!("Get{what}")), handle, to))
    }

    unsafe fn create(
        self,
        handle: *mut Handle,
        count: u32,
        options: *const *const c_char,
    ) -> Status {
        let status = call!(self.find("Create"), handle, count, options);
        if status == SUCCESS
            && (is_serving() || crate::is_watched())
            && let Some(options) = unsafe { words(count as usize, options) }
            && let Some(link) = Link::new(&options, self.release())
        {
            LINKS.insert(unsafe { *handle }, link);
        }
        status
    }

    unsafe fn add_data(
        self,
        handle: Handle,
        kind: u32,
        data: *const u8,
        size: usize,
        name: *const c_char,
    ) -> Status {
        let as_given = || call!(self.find("AddData"), handle, kind, data, size, name);
        if data.is_null() {
            return as_given();
        }
        let bytes = unsafe { slice::from_raw_parts(data, size) }.into();
        let name = if name.is_null() { c"" } else { unsafe { CStr::from_ptr(name) } }.into();
        self.add(handle, Input { kind, bytes, name }, as_given)
    }

    unsafe fn add_file(self, handle: Handle, kind: u32, path: *const c_char) -> Status {
        let as_given = || call!(self.find("AddFile"), handle, kind, path);
        match unsafe { images::in_file(path) } {
            bytes if bytes.is_empty() => as_given(),
            bytes => self.add(
                handle,
                Input { kind, bytes, name: unsafe { CStr::from_ptr(path) }.into() },
                as_given,
            ),
        }
    }

    fn add(self, handle: Handle, input: Input, as_given: impl Fn() -> Status) -> Status {
        let add = |link: &mut Link| {
            let Input { kind, bytes, name } = &input;
            let task =
                if link.has_option(c"-lto") { Task::AssembleUnlessLto } else { Task::Assemble };
            let is_lto = LTO_MAGICS.iter().any(|magic| bytes.starts_with(magic));
            let is_ptx = matches!(*kind, PTX | ANY) && !is_lto && images::is_ptx(bytes);
            let is_container =
                images::is_fatbin(bytes) || images::is_elf(bytes) || images::is_archive(bytes);
            let answer = match *kind {
                LTO_IR => Answer::Lto,
                ANY if is_lto => Answer::Lto,
                _ if is_ptx => link.order.with(&["-c"]).ask(task, bytes),
                FATBIN..=LIBRARY | ANY if is_container => link.order.with(&["-c"]).ask(task, bytes),
                _ => Answer::Pass,
            };
            link.sources.extend((is_ptx || *kind == CUBIN).then(|| bytes.clone()));
            let is_lto = answer == Answer::Lto;
            match link.accept(answer)? {
                Some(bytes) => {
                    let cubin = Input { kind: CUBIN, bytes, name: name.clone() };
                    self.add_real(handle, &cubin).map(|()| link.other_inputs.push(cubin))
                }
                None if is_lto => check(as_given()).map(|()| link.lto_inputs.push(input)),
                None => check(as_given()).map(|()| link.other_inputs.push(input)),
            }
        };
        LINKS.with(handle, add).map_or_else(&as_given, |it| it.err().unwrap_or(SUCCESS))
    }

    fn add_real(self, handle: Handle, Input { kind, bytes, name }: &Input) -> Result<(), Status> {
        check(call!(
            self.find("AddData"),
            handle,
            *kind,
            bytes.as_ptr(),
            bytes.len(),
            name.as_ptr()
        ))
    }

    fn complete_real(self, handle: Handle) -> Result<(), Status> {
        check(call!(self.find("Complete"), handle))
    }

    unsafe fn complete(self, handle: Handle) -> Status {
        let complete = |link: &mut Link| {
            link.cubin = self.optimize(link)?;
            if link.cubin.is_none() {
                self.complete_real(handle)?;
            }
            let cubin = link.cubin.clone().or_else(|| self.fetch(handle, "LinkedCubin").ok());
            link.order.report(&cubin.unwrap_or_default(), &link.sources);
            Ok(())
        };
        LINKS
            .with(handle, complete)
            .unwrap_or_else(|| self.complete_real(handle))
            .err()
            .unwrap_or(SUCCESS)
    }

    /// The result of a link with link-time optimization, unless that is left to the library.
    fn optimize(self, link: &mut Link) -> Result<Option<Vec<u8>>, Status> {
        if link.lto_inputs.is_empty() {
            return Ok(None);
        }
        let offer = link.order.ask(Task::Offer, &[]);
        let is_taken = offer == Answer::Accepted;
        link.accept(offer)?;
        if !is_taken && !crate::is_watched() {
            return Ok(None);
        }
        let for_ptx = Vec::from_iter(link.options.iter().map(|it| &**it).chain([c"-ptx"]));
        let (ptx, log) = self.link_aside(&for_ptx, link.lto_inputs.iter(), "LinkedPtx");
        let ptx = match ptx {
            Ok(ptx) => ptx,
            Err(_) if !is_taken => return Ok(None),
            Err(status) => {
                link.error_log += &log;
                return Err(status);
            }
        };
        link.sources.push(ptx.clone());
        if !is_taken {
            return Ok(None);
        }
        let is_whole = link.other_inputs.is_empty();
        let answer =
            link.order.with(if is_whole { &[] } else { &["-c"][..] }).ask(Task::Assemble, &ptx);
        let Some(bytes) = link.accept(answer)? else { return Ok(None) };
        if is_whole {
            return Ok(Some(bytes));
        }
        let optimized = Input { kind: CUBIN, bytes, name: c"lto".into() };
        let plain = link.options.iter().map(|it| &**it).filter(|&it| it != c"-lto");
        let inputs = [&optimized].into_iter().chain(&link.other_inputs);
        match self.link_aside(&Vec::from_iter(plain), inputs, "LinkedCubin") {
            (Ok(cubin), _) => Ok(Some(cubin)),
            // The first link has dropped each function that no kernel of its own calls.
            (Err(_), log) => {
                let what = b"link-time optimization of functions that other inputs call";
                let answer = link.order.ask(Task::Concede, what);
                link.accept(answer).inspect_err(|_| link.error_log += &log)
            }
        }
    }

    /// Makes a link that the program does not see. Gives its product and its errors.
    fn link_aside<'a>(
        self,
        options: &[&CStr],
        mut inputs: impl Iterator<Item = &'a Input>,
        product: &str,
    ) -> (Result<Vec<u8>, Status>, String) {
        let (mut handle, options) = (0, Vec::from_iter(options.iter().map(|it| it.as_ptr())));
        let product = check(call!(
            self.find("Create"),
            &raw mut handle,
            options.len() as u32,
            options.as_ptr()
        ))
        .and_then(|()| inputs.try_for_each(|input| self.add_real(handle, input)))
        .and_then(|()| self.complete_real(handle))
        .and_then(|()| self.fetch(handle, product));
        let log = text(&self.fetch(handle, "ErrorLog").unwrap_or_default());
        call!(self.find("Destroy"), &raw mut handle);
        (product, log)
    }

    /// Answers with what `part` makes of a link, or else has the library answer.
    unsafe fn give(
        self,
        handle: Handle,
        what: &str,
        output: Output,
        part: impl FnOnce(&Link) -> Option<Vec<u8>>,
    ) -> Status {
        let given = LINKS.with(handle, |link| unsafe { output.give(&part(link)?) });
        let size = if matches!(output, Output::Size(_)) { "Size" } else { "" };
        given.flatten().unwrap_or_else(|| {
            call!(self.find(&format!("Get{what}{size}")), handle, output.pointer())
        })
    }

    unsafe fn give_log(
        self,
        handle: Handle,
        what: &str,
        output: Output,
        ours: fn(&Link) -> &str,
    ) -> Status {
        let theirs = || text(&self.fetch(handle, what).unwrap_or_default());
        let joined = |link: &Link| {
            Some(ours(link))
                .filter(|it| !it.is_empty())
                .map(|ours| with_nul(&(ours.to_owned() + &theirs())))
        };
        unsafe { self.give(handle, what, output, joined) }
    }

    unsafe fn cubin_size(self, handle: Handle, size: *mut usize) -> Status {
        unsafe { self.give(handle, "LinkedCubin", Output::Size(size), |it| it.cubin.clone()) }
    }

    unsafe fn cubin(self, handle: Handle, cubin: *mut u8) -> Status {
        unsafe { self.give(handle, "LinkedCubin", Output::Bytes(cubin), |it| it.cubin.clone()) }
    }

    unsafe fn error_log_size(self, handle: Handle, size: *mut usize) -> Status {
        unsafe { self.give_log(handle, "ErrorLog", Output::Size(size), |it| &it.error_log) }
    }

    unsafe fn error_log(self, handle: Handle, log: *mut u8) -> Status {
        unsafe { self.give_log(handle, "ErrorLog", Output::Bytes(log), |it| &it.error_log) }
    }

    unsafe fn info_log_size(self, handle: Handle, size: *mut usize) -> Status {
        unsafe { self.give_log(handle, "InfoLog", Output::Size(size), |it| &it.info_log) }
    }

    unsafe fn info_log(self, handle: Handle, log: *mut u8) -> Status {
        unsafe { self.give_log(handle, "InfoLog", Output::Bytes(log), |it| &it.info_log) }
    }

    unsafe fn destroy(self, handle: *mut Handle) -> Status {
        if let Some(&handle) = unsafe { handle.as_ref() } {
            LINKS.remove(handle);
        }
        call!(self.find("Destroy"), handle)
    }
}
