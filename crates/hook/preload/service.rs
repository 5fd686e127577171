//! Tells the listener of a launch, and answers its requests.

use std::{
    ffi::{CString, c_uint},
    fs, io,
    os::unix::net::UnixStream,
    slice, thread,
    time::{Duration, Instant},
};

use crate::{
    driver::{
        Handle, INVALID_VALUE, NOT_READY, SUCCESS, Status, check, current_architecture, real,
    },
    modules::{self, Origin, Owner},
    protocol::{DESCRIPTION_BYTES, Event, Launch, Message, Request},
};

const POLLING_INTERVAL: Duration = Duration::from_micros(50);

// The driver's numbers.
const RELAXED_CAPTURE: c_uint = 2;
const NON_BLOCKING_STREAM: c_uint = 1;
/// The start and size of a pointer's range, and then of its mapping.
const EXTENT_ATTRIBUTES: [c_uint; 4] = [11, 12, 19, 18];
const HOST_MEMORY: usize = 1;
const ARRAY_MEMORY: usize = 3;
const ARRAY_RESOURCE: usize = 0;
/// The key of the packed arguments among a launch's extra settings.
const ARGUMENT_BUFFER: usize = 1;

/// The arguments of a call that launches a kernel.
#[derive(Clone, Copy)]
pub struct Call {
    pub function: Handle,
    pub stream: Handle,
    pub arguments: *const *const u8,
    pub extra: *const *const u8,
}

/// Makes the launch exactly once, by calling `start`, whatever becomes of the listener.
pub fn announce(call: Call, launch: Launch, start: &dyn Fn() -> Status) -> Status {
    if !crate::is_watched() || modules::registry().ignored.contains(&call.function) {
        return start();
    }
    let Some((origin, mut socket)) = modules::origin(call.function).zip(crate::connect()) else {
        return start();
    };
    // Otherwise waiting for a stream would spoil a graph that another thread is recording.
    let mut mode = RELAXED_CAPTURE;
    let is_relaxed = real!(cuThreadExchangeStreamCaptureMode(&raw mut mode)) == SUCCESS;
    let mut service = Service { call, origin, start, status: None, copier: 0 };
    _ = service.converse(launch, &mut socket);
    if service.copier != 0 {
        real!(cuStreamDestroy_v2(service.copier));
    }
    if is_relaxed {
        real!(cuThreadExchangeStreamCaptureMode(&raw mut mode));
    }
    service.status.unwrap_or_else(start)
}

struct Service<'a> {
    call: Call,
    origin: Origin,
    start: &'a dyn Fn() -> Status,
    /// That of the launch, once it has been made.
    status: Option<Status>,
    /// A stream of our own, on which copies wait for nothing that the program has queued.
    copier: Handle,
}

type Reply = Result<(Vec<u64>, Vec<u8>), Status>;

impl Service<'_> {
    fn converse(&mut self, launch: Launch, socket: &mut UnixStream) -> io::Result<()> {
        let (mut recording, image) = (0, self.origin.image.as_ref().map_or(0, |it| it.number));
        let is_live = real!(cuStreamIsCapturing(self.call.stream, &raw mut recording)) == SUCCESS
            && recording == 0 as c_uint;
        let launch = Launch {
            is_in_graph: launch.is_in_graph || !is_live,
            architecture: current_architecture().unwrap_or(0),
            image,
            ..launch
        };
        Message {
            kind: Event::Launch as u32,
            words: launch.words(),
            bytes: self.origin.name.clone(),
        }
        .send(socket)?;
        loop {
            let Message { kind, words, bytes } = Message::receive(socket)?;
            let reply = match Request::of(kind) {
                None | Some(Request::Done) => return Ok(()),
                Some(Request::DoneForGood) => {
                    modules::registry().ignored.insert(self.call.function);
                    return Ok(());
                }
                Some(request) => self.answer(
                    request,
                    &Vec::from_iter(words.iter().map(|&it| it as usize)),
                    bytes,
                ),
            };
            match reply {
                Ok((words, bytes)) => Message { kind: SUCCESS, words, bytes },
                Err(kind) => Message { kind, ..Message::default() },
            }
            .send(socket)?;
        }
    }

    fn answer(&mut self, request: Request, words: &[usize], bytes: Vec<u8>) -> Reply {
        let with_bytes = |bytes| (Vec::new(), bytes);
        match (request, words) {
            (Request::Image, []) => {
                Ok(with_bytes(self.origin.image.as_ref().ok_or(INVALID_VALUE)?.bytes.to_vec()))
            }
            (Request::Arguments, _) => self.arguments(words.as_chunks().0).map(with_bytes),
            (Request::Mappings, []) => {
                fs::read("/proc/self/maps").map(with_bytes).or(Err(INVALID_VALUE))
            }
            (Request::Allocations, _) => Ok((allocations(words), Vec::new())),
            (Request::Memory, &[address, size]) => self.read(address, size).map(with_bytes),
            (Request::Variable, []) => self.variable(bytes),
            (Request::Texture, &[handle, is_surface]) => {
                describe(handle, is_surface != 0).map(with_bytes)
            }
            (Request::Texels, &[array, row, rows, planes]) => {
                self.read_array(array, [row, rows, planes]).map(with_bytes)
            }
            (Request::Settle, &[limit]) => {
                settle(self.call.stream, Duration::from_millis(limit as u64))
                    .map(|()| Default::default())
            }
            (Request::Launch, []) => {
                check(*self.status.get_or_insert_with(self.start)).map(|()| Default::default())
            }
            _ => Err(INVALID_VALUE),
        }
    }

    /// `places` has the size of each parameter, and its offset if they come packed.
    fn arguments(&self, places: &[[usize; 2]]) -> Result<Vec<u8>, Status> {
        let Call { arguments, extra, .. } = self.call;
        let mut bytes = Vec::new();
        for (index, &[size, offset]) in places.iter().enumerate() {
            // SAFETY: the driver is about to read the same bytes. `extra` has pairs of a key and a
            // value, up to a null key.
            unsafe {
                let start = if !arguments.is_null() {
                    *arguments.add(index)
                } else if !extra.is_null() {
                    let mut keys = (0..)
                        .step_by(2)
                        .map(|at| extra.add(at))
                        .take_while(|key| !(**key).is_null());
                    let key =
                        keys.find(|key| (**key).addr() == ARGUMENT_BUFFER).ok_or(INVALID_VALUE)?;
                    (*key.add(1)).add(offset)
                } else {
                    return Err(INVALID_VALUE);
                };
                if start.is_null() {
                    return Err(INVALID_VALUE);
                }
                bytes.extend(slice::from_raw_parts(start, size));
            }
        }
        Ok(bytes)
    }

    fn variable(&self, name: Vec<u8>) -> Reply {
        let name = CString::new(name).or(Err(INVALID_VALUE))?;
        let (mut address, mut size, name) = (0_u64, 0_u64, name.as_ptr());
        let (address_out, size_out) = (&raw mut address, &raw mut size);
        match self.origin.owner {
            Owner::Module(module) => {
                check(real!(cuModuleGetGlobal_v2(address_out, size_out, module, name)))
            }
            Owner::Library(library) => {
                check(real!(cuLibraryGetGlobal(address_out, size_out, library, name))).or_else(
                    |_| check(real!(cuLibraryGetManaged(address_out, size_out, library, name))),
                )
            }
        }?;
        Ok((vec![address, size], Vec::new()))
    }

    /// Has `copy` queue a copy into that many bytes, and waits for it.
    fn fetch(
        &mut self,
        size: usize,
        copy: impl FnOnce(*mut u8, Handle) -> Status,
    ) -> Result<Vec<u8>, Status> {
        if self.copier == 0 {
            check(real!(cuStreamCreate(&raw mut self.copier, NON_BLOCKING_STREAM)))?;
        }
        let mut bytes = vec![0; size];
        check(copy(bytes.as_mut_ptr(), self.copier))?;
        check(real!(cuStreamSynchronize(self.copier))).map(|()| bytes)
    }

    fn read(&mut self, address: Handle, size: usize) -> Result<Vec<u8>, Status> {
        self.fetch(size, |to, stream| real!(cuMemcpyAsync(to, address, size, stream)))
    }

    fn read_array(
        &mut self,
        array: Handle,
        [row, rows, planes]: [usize; 3],
    ) -> Result<Vec<u8>, Status> {
        self.fetch(row * rows * planes, |to, stream| {
            // The words of a `CUDA_MEMCPY3D`: its source, its destination and its extent.
            let source = [0, 0, 0, 0, ARRAY_MEMORY, 0, 0, array, 0, 0, 0];
            let destination = [0, 0, 0, 0, HOST_MEMORY, to.expose_provenance(), 0, 0, 0, row, rows];
            let copy = [&source[..], &destination, &[row, rows, planes]].concat();
            real!(cuMemcpy3DAsync_v2(copy.as_ptr(), stream))
        })
    }
}

/// It polls, since a stream may be waiting for something that this thread is yet to do.
fn settle(stream: Handle, limit: Duration) -> Result<(), Status> {
    let start = Instant::now();
    loop {
        match real!(cuStreamQuery(stream)) {
            NOT_READY if start.elapsed() < limit => thread::sleep(POLLING_INTERVAL),
            status => return check(status),
        }
    }
}

/// The start and the size of each allocation that has any of the `addresses`, which are in order.
fn allocations(addresses: &[Handle]) -> Vec<u64> {
    let (mut found, mut end) = (Vec::new(), 0);
    for &address in addresses {
        if address >= end
            && let Some((start, size)) = allocation(address)
        {
            found.extend([start as u64, size as u64]);
            end = start + size;
        }
    }
    found
}

fn allocation(address: Handle) -> Option<(Handle, usize)> {
    let extents = |address: Handle| {
        let mut values = [0; 4];
        let places = values.each_mut().map(|value| &raw mut *value);
        let status = real!(cuPointerGetAttributes(
            4 as c_uint,
            EXTENT_ATTRIBUTES.as_ptr(),
            places.as_ptr(),
            address
        ));
        Some(values).filter(|&[_, size, ..]| status == SUCCESS && size > 0)
    };
    let [start, size, mapping, mapped] = extents(address)?;
    if mapped >= size || mapped == 0 && is_readable(address) {
        return Some((start, size));
    }
    // Only a part of a reserved range may be mapped. Mappings that touch serve as one.
    let mapping_at = |address: Handle| {
        let is_inside = (start..start + size).contains(&address);
        extents(address)
            .filter(|it| is_inside && it[3] > 0)
            .map(|[.., mapping, mapped]| (mapping, mapping + mapped))
    };
    let (mut low, mut high) = Some((mapping, mapping + mapped)).filter(|_| mapped > 0)?;
    while let Some(before) = mapping_at(low - 1) {
        low = before.0;
    }
    while let Some(after) = mapping_at(high) {
        high = after.1;
    }
    Some((low.max(start), high.min(start + size) - low.max(start)))
}

/// Whether it is memory, and not only a reserved address.
fn is_readable(address: Handle) -> bool {
    const MEMORY_TYPE: c_uint = 2;
    let mut kind: c_uint = 0;
    real!(cuPointerGetAttribute(&raw mut kind, MEMORY_TYPE, address)) == SUCCESS && kind != 0
}

fn describe(handle: Handle, is_surface: bool) -> Result<Vec<u8>, Status> {
    let [mut resource, mut sampling, mut array] = [[0_usize; DESCRIPTION_BYTES / 8]; 3];
    if is_surface {
        check(real!(cuSurfObjectGetResourceDesc(resource.as_mut_ptr(), handle)))?;
    } else {
        check(real!(cuTexObjectGetResourceDesc(resource.as_mut_ptr(), handle)))?;
        check(real!(cuTexObjectGetTextureDesc(sampling.as_mut_ptr(), handle)))?;
    }
    if resource[0] as c_uint as usize == ARRAY_RESOURCE {
        check(real!(cuArray3DGetDescriptor_v2(array.as_mut_ptr(), resource[1])))?;
    }
    Ok([resource, sampling, array]
        .as_flattened()
        .iter()
        .flat_map(|word| word.to_le_bytes())
        .collect())
}
