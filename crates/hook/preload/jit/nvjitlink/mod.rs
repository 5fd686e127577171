//! The functions that stand for nvJitLink's. A [`Link`] beside each handle does the work.

mod link;
mod real;

use std::{
    ffi::{CStr, c_char},
    slice,
};

use super::{Output, Table, is_serving, with_nul, words};
use crate::{
    driver::{Handle, SUCCESS, Status, call},
    images,
    libraries::{Library, interpose},
};
use link::Link;
use real::{Input, JitLink};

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

static LINKS: Table<Link> = Table::new();

fn status_of(outcome: Result<(), Status>) -> Status {
    outcome.err().unwrap_or(SUCCESS)
}

impl JitLink {
    const INTERNAL_ERROR: Status = 6;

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
        let bytes = unsafe { images::in_file(path) };
        if bytes.is_empty() {
            return as_given();
        }
        let name = unsafe { CStr::from_ptr(path) }.into();
        self.add(handle, Input { kind, bytes, name }, as_given)
    }

    fn add(self, handle: Handle, input: Input, as_given: impl Fn() -> Status) -> Status {
        let outcome = LINKS.with(handle, |link| link.add(self, handle, input, &as_given));
        outcome.map_or_else(as_given, status_of)
    }

    unsafe fn complete(self, handle: Handle) -> Status {
        let outcome = LINKS.with(handle, |link| link.complete(self, handle));
        status_of(outcome.unwrap_or_else(|| self.link(handle)))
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
        let joined = |link: &Link| {
            let ours = Some(ours(link)).filter(|it| !it.is_empty())?;
            Some(with_nul(&format!("{ours}{}", self.read_log(handle, what))))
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
