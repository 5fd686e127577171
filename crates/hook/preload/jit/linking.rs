//! The driver's linker gets a cubin in place of each PTX input.

use std::{
    ffi::{c_char, c_uint},
    ptr, slice,
};

use super::{
    Order, Table, is_serving,
    options::{Keys, Log, Options, Values},
};
use crate::{
    driver::{self, Handle, INVALID_PTX, SUCCESS, Status, real},
    images,
    job::{Answer, Task},
};

// `CUjitInputType`.
const CUBIN: c_uint = 0;
const PTX: c_uint = 1;
const FATBIN: c_uint = 2;
const LIBRARY: c_uint = 4;

struct Link {
    order: Order,
    info_log: Log,
    error_log: Log,
    /// What the assembler has said. The driver may write over anything that comes before the end.
    info: String,
    /// The PTX and the cubins that the result is made from.
    sources: Vec<Vec<u8>>,
    /// The driver may read its inputs until the link is complete.
    cubins: Vec<Vec<u8>>,
}

static LINKS: Table<Link> = Table::new();

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuLinkCreate_v2(
    count: c_uint,
    keys: Keys,
    values: Values,
    state: *mut Handle,
) -> Status {
    let options = Options { count, keys, values };
    let ([info_log, error_log], target) = (options.logs(), options.target());
    let target = target.or_else(|| Some(format!("sm_{}", driver::current_architecture()?)));
    let order = target.map(|target| options.order(vec![target]));
    let status = real!(cuLinkCreate_v2(count, keys, values, state));
    if let Some(order) =
        order.filter(|_| status == SUCCESS && (is_serving() || crate::is_watched()))
    {
        let (info, sources, cubins) = Default::default();
        LINKS.insert(unsafe { *state }, Link { order, info_log, error_log, info, sources, cubins });
    }
    status
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuLinkAddData_v2(
    state: Handle,
    kind: c_uint,
    data: *const u8,
    size: usize,
    name: *const c_char,
    count: c_uint,
    keys: Keys,
    values: Values,
) -> Status {
    let bytes = match kind {
        _ if data.is_null() => &[],
        // The runtime's wrapper, or a size that is not the text's, is as good to the driver.
        PTX | FATBIN if size == 0 || unsafe { images::Wrapper::at(data) }.is_some() => unsafe {
            images::at(data)
        },
        _ => unsafe { slice::from_raw_parts(data, size) },
    };
    add(state, kind, bytes, name, Options { count, keys, values }).unwrap_or_else(|| {
        real!(cuLinkAddData_v2(state, kind, data, size, name, count, keys, values))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuLinkAddFile_v2(
    state: Handle,
    kind: c_uint,
    path: *const c_char,
    count: c_uint,
    keys: Keys,
    values: Values,
) -> Status {
    add(state, kind, &unsafe { images::in_file(path) }, path, Options { count, keys, values })
        .unwrap_or_else(|| real!(cuLinkAddFile_v2(state, kind, path, count, keys, values)))
}

/// There is no status if the driver is to get the input as it is.
fn add(
    state: Handle,
    kind: c_uint,
    bytes: &[u8],
    name: *const c_char,
    options: Options,
) -> Option<Status> {
    let add = |link: &mut Link| {
        let is_ptx = kind == PTX && images::is_ptx(bytes);
        link.sources
            .extend((crate::is_watched() && (is_ptx || kind == CUBIN)).then(|| bytes.into()));
        if !(is_ptx || (FATBIN..=LIBRARY).contains(&kind) && images::is_container(bytes)) {
            return None;
        }
        match link.order.with(&options.for_ptxas()).with(&["-c"]).ask(Task::Assemble, bytes) {
            Answer::Assembled { image, log } => {
                let (start, size, none) = (image.as_ptr(), image.len(), ptr::null::<u8>());
                link.info += &log;
                link.cubins.push(image);
                Some(real!(cuLinkAddData_v2(
                    state,
                    CUBIN,
                    start,
                    size,
                    name,
                    0 as c_uint,
                    none,
                    none
                )))
            }
            Answer::Refused { log } => {
                link.error_log.prepend(&log);
                Some(INVALID_PTX)
            }
            _ => None,
        }
    };
    LINKS.with(state, add).flatten()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuLinkComplete(
    state: Handle,
    cubin: *mut *const u8,
    size: *mut usize,
) -> Status {
    let status = real!(cuLinkComplete(state, cubin, size));
    LINKS.with(state, |link| {
        link.info_log.prepend(&std::mem::take(&mut link.info));
        if status == SUCCESS && !cubin.is_null() {
            link.order.report(unsafe { images::at(*cubin) }, &link.sources);
        }
    });
    status
}

#[unsafe(no_mangle)]
pub extern "C" fn cuLinkDestroy(state: Handle) -> Status {
    let _in_use = LINKS.remove(state);
    real!(cuLinkDestroy(state))
}
