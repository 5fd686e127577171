//! The driver loads a cubin in place of PTX, and in place of a fatbin that has only PTX for the GPU.

use std::{
    env,
    ffi::{c_char, c_uint, c_void},
    ptr,
};

use super::{
    Order, Table, is_serving,
    options::{Keys, Options, Values},
};
use crate::{
    driver::{self, Handle, INVALID_PTX, SUCCESS, Status, real},
    images::{self, Wrapper},
    job::{Answer, Task},
    libraries,
};

/// What is to be loaded from.
pub enum Source {
    Memory(*const u8),
    File(*const c_char),
}

impl From<*const c_void> for Source {
    fn from(image: *const c_void) -> Self {
        Self::Memory(image.cast())
    }
}

impl From<*const c_char> for Source {
    fn from(path: *const c_char) -> Self {
        Self::File(path)
    }
}

#[derive(Clone, Copy)]
pub enum Load {
    Module(Options),
    /// With the options of the library itself.
    Library(Options, (Keys, Values, c_uint)),
}

/// What the driver gets in place of an image.
#[derive(Default)]
pub struct Substitute {
    /// The last is the image, and the others are what that points to.
    parts: Vec<Vec<u8>>,
    log: String,
}

/// The driver may read a library's image until that is unloaded.
static SUBSTITUTES: Table<Substitute> = Table::new();

pub fn take_substitute(library: Handle) -> impl Sized {
    SUBSTITUTES.remove(library)
}

impl Load {
    /// Loads the source's PTX as warpsmith assembles it. There is no status if the driver is to load
    /// the source as it is.
    pub unsafe fn serve(self, source: Source, owner: *mut Handle) -> Option<Status> {
        if !is_serving() || owner.is_null() {
            return None;
        }
        let substitute = match source {
            Source::Memory(start) if start.is_null() => return None,
            Source::Memory(start) => unsafe {
                self.substitute(images::at(start), Wrapper::at(start))
            },
            Source::File(path) => unsafe { self.substitute(&images::in_file(path), None) },
        };
        let (substitute, [info_log, error_log]) = (substitute.transpose()?, self.options().logs());
        let substitute = match substitute {
            Ok(substitute) => substitute,
            Err(log) => {
                error_log.prepend(&log);
                return Some(INVALID_PTX);
            }
        };
        let (image, Options { count, keys, values }) =
            (substitute.parts.last()?.as_ptr(), self.options());
        let status = match self {
            Self::Module(_) => real!(cuModuleLoadDataEx(owner, image, count, keys, values)),
            Self::Library(_, own) => {
                real!(cuLibraryLoadData(owner, image, keys, values, count, own.0, own.1, own.2))
            }
        };
        info_log.prepend(&substitute.log);
        if status == SUCCESS && matches!(self, Self::Library(..)) {
            SUBSTITUTES.insert(unsafe { *owner }, substitute);
        }
        Some(status)
    }

    fn options(self) -> Options {
        let (Self::Module(options) | Self::Library(options, _)) = self;
        options
    }

    /// The error is the log of a refusal.
    unsafe fn substitute(
        self,
        image: &[u8],
        wrapper: Option<Wrapper>,
    ) -> Result<Option<Substitute>, String> {
        // A library belongs to no context, and must run on every GPU.
        let gpus = match self {
            Self::Module(_) => Vec::from_iter(driver::current_architecture()),
            Self::Library(..) => driver::all_architectures(),
        };
        let order = || self.options().order(gpus.iter().map(|gpu| format!("sm_{gpu}")).collect());
        let mut substitute = Substitute::default();
        let objects = wrapper.map(|it| unsafe { it.objects() }).unwrap_or_default();
        let lacks_cubin = |gpu: &u32| !images::stock(image, *gpu).has_cubin;
        if has_wanted_ptx(image, &gpus) {
            if self.options().binds_host_symbols() {
                substitute.add(&order(), Task::Concede, b"PTX with variables of the host")?;
            } else {
                substitute.add(&order(), Task::Assemble, image)?;
            }
        } else if let Some(wrapper) =
            wrapper.filter(|_| !objects.is_empty() && gpus.iter().any(lacks_cubin))
        {
            unsafe { substitute.add_objects(&order().with(&["-c"]), wrapper, objects, &gpus) }?;
        } else if libraries::file_of(image.as_ptr().cast()).is_none()
            && images::is_foreign_cubin(image)
        {
            order().ask(Task::CountForeign, &[]);
        }
        Ok(Some(substitute).filter(|it| !it.parts.is_empty()))
    }
}

/// Whether the driver would assemble something of the image.
fn has_wanted_ptx(image: &[u8], gpus: &[u32]) -> bool {
    let is_forced = || env::var_os("CUDA_FORCE_PTX_JIT").is_some_and(|it| it == "1");
    gpus.iter().any(|&gpu| match images::is_fatbin(image).then(|| images::stock(image, gpu)) {
        Some(stock) => stock.has_ptx && (!stock.has_cubin || is_forced()),
        None => images::is_ptx(image),
    })
}

impl Substitute {
    /// Gives the address of what was made, if anything was.
    fn add(
        &mut self,
        order: &Order,
        task: Task,
        input: &[u8],
    ) -> Result<Option<*const u8>, String> {
        match order.ask(task, input) {
            Answer::Assembled { image, log } => {
                self.log += &log;
                Ok(Some(self.keep(image)))
            }
            Answer::Refused { log } => Err(log),
            _ => Ok(None),
        }
    }

    fn keep(&mut self, bytes: Vec<u8>) -> *const u8 {
        let start = bytes.as_ptr();
        self.parts.push(bytes);
        start
    }

    /// Makes a copy of the wrapper whose objects have cubins, for the driver to link.
    unsafe fn add_objects(
        &mut self,
        order: &Order,
        mut wrapper: Wrapper,
        mut objects: Vec<*const u8>,
        gpus: &[u32],
    ) -> Result<(), String> {
        for object in &mut objects {
            let fatbin = unsafe { images::at(*object) };
            if has_wanted_ptx(fatbin, gpus) {
                *object = self.add(order, Task::AssembleFatbin, fatbin)?.unwrap_or(*object);
            }
        }
        if !self.parts.is_empty() {
            let list = objects.into_iter().chain([ptr::null()]);
            wrapper.objects =
                self.keep(list.flat_map(|it| (it as usize).to_ne_bytes()).collect()).cast();
            // SAFETY: it has no padding.
            self.keep(
                unsafe { std::mem::transmute::<Wrapper, [u8; size_of::<Wrapper>()]>(wrapper) }
                    .into(),
            );
        }
        Ok(())
    }
}
