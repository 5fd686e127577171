//! Calls into the real nvJitLink.

use std::ffi::{CStr, CString, c_void};

use crate::{
    driver::{Handle, Status, call, check},
    jit::{fetch, text},
    libraries::Library,
};

#[derive(Clone, Copy)]
pub struct JitLink(pub Library);

pub struct Input {
    /// An `nvJitLinkInputType`.
    pub kind: u32,
    pub bytes: Vec<u8>,
    pub name: CString,
}

impl JitLink {
    /// Every release has the functions of the first one of its major version.
    pub fn find(self, name: &str) -> *mut c_void {
        let names = ["13", "12"].map(|major| format!("__nvJitLink{name}_{major}_0"));
        let names = names.into_iter().chain([format!("nvJitLink{name}")]).flat_map(CString::new);
        names.map(|name| self.0.find(&name)).find(|it| !it.is_null()).unwrap_or_default()
    }

    pub fn release(self) -> [u32; 2] {
        // The first releases cannot be asked.
        let (mut major, mut minor) = (12, 0);
        call!(self.find("Version"), &raw mut major, &raw mut minor);
        [major, minor]
    }

    pub fn fetch(self, handle: Handle, what: &str) -> Result<Vec<u8>, Status> {
        let size_of = |size| call!(self.find(&format!("Get{what}Size")), handle, size);
        fetch(size_of, |to| call!(self.find(&format!("Get{what}")), handle, to))
    }

    pub fn read_log(self, handle: Handle, what: &str) -> String {
        text(&self.fetch(handle, what).unwrap_or_default())
    }

    pub fn add_input(self, handle: Handle, input: &Input) -> Result<(), Status> {
        let (start, size, name) = (input.bytes.as_ptr(), input.bytes.len(), input.name.as_ptr());
        check(call!(self.find("AddData"), handle, input.kind, start, size, name))
    }

    pub fn link(self, handle: Handle) -> Result<(), Status> {
        check(call!(self.find("Complete"), handle))
    }

    /// Makes a link that the program does not see, and gives its `product`. A failure has its log.
    pub fn link_aside<'a>(
        self,
        options: impl Iterator<Item = &'a CStr>,
        mut inputs: impl Iterator<Item = &'a Input>,
        product: &str,
    ) -> Result<Vec<u8>, (Status, String)> {
        let (mut handle, options) = (0, Vec::from_iter(options.map(CStr::as_ptr)));
        let count = options.len() as u32;
        let product = check(call!(self.find("Create"), &raw mut handle, count, options.as_ptr()))
            .and_then(|()| inputs.try_for_each(|input| self.add_input(handle, input)))
            .and_then(|()| self.link(handle))
            .and_then(|()| self.fetch(handle, product))
            .map_err(|status| (status, self.read_log(handle, "ErrorLog")));
        call!(self.find("Destroy"), &raw mut handle);
        product
    }
}
