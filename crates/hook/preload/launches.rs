//! The driver's functions that launch a kernel.

use std::{ffi::c_uint, ptr::null, slice};

use crate::{
    driver::{Handle, Status, real},
    protocol::Launch,
    service::{Call, announce},
};

/// The streams that a null one stands for.
const LEGACY_STREAM: Handle = 1;
const PER_THREAD_STREAM: Handle = 2;

const COOPERATIVE: c_uint = 2;
const CLUSTER_DIMENSION: c_uint = 4;

/// The driver's `CUlaunchConfig`.
#[repr(C)]
pub struct Configuration {
    grid: [c_uint; 3],
    block: [c_uint; 3],
    shared: c_uint,
    stream: Handle,
    attributes: *const Attribute,
    attribute_count: c_uint,
}

#[repr(C, align(8))]
struct Attribute {
    id: c_uint,
    padding: c_uint,
    value: [c_uint; 16],
}

type Pointers = *const *const u8;

/// Defines the three ways to launch, for one meaning of the null stream.
macro_rules! launchers {
    ($plain:ident, $cooperative:ident, $extended:ident, $default_stream:expr) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $plain(
            function: Handle,
            x: c_uint,
            y: c_uint,
            z: c_uint,
            width: c_uint,
            height: c_uint,
            depth: c_uint,
            shared: c_uint,
            stream: Handle,
            arguments: Pointers,
            extra: Pointers,
        ) -> Status {
            let (grid, block) = ([x, y, z], [width, height, depth]);
            let launch = Launch { grid, block, shared, ..Launch::default() };
            let call = Call { function, stream: or(stream, $default_stream), arguments, extra };
            announce(call, launch, &|| {
                real!($plain(
                    function, x, y, z, width, height, depth, shared, stream, arguments, extra
                ))
            })
        }

        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $cooperative(
            function: Handle,
            x: c_uint,
            y: c_uint,
            z: c_uint,
            width: c_uint,
            height: c_uint,
            depth: c_uint,
            shared: c_uint,
            stream: Handle,
            arguments: Pointers,
        ) -> Status {
            let (grid, block) = ([x, y, z], [width, height, depth]);
            let launch = Launch { grid, block, shared, is_cooperative: true, ..Launch::default() };
            let call =
                Call { function, stream: or(stream, $default_stream), arguments, extra: null() };
            announce(call, launch, &|| {
                real!($cooperative(
                    function, x, y, z, width, height, depth, shared, stream, arguments
                ))
            })
        }

        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $extended(
            configuration: *const Configuration,
            function: Handle,
            arguments: Pointers,
            extra: Pointers,
        ) -> Status {
            let start = || real!($extended(configuration, function, arguments, extra));
            let Some(configuration) = (unsafe { configuration.as_ref() }) else { return start() };
            let stream = or(configuration.stream, $default_stream);
            announce(
                Call { function, stream, arguments, extra },
                unsafe { configuration.launch() },
                &start,
            )
        }
    };
}

launchers!(cuLaunchKernel, cuLaunchCooperativeKernel, cuLaunchKernelEx, LEGACY_STREAM);
launchers!(
    cuLaunchKernel_ptsz,
    cuLaunchCooperativeKernel_ptsz,
    cuLaunchKernelEx_ptsz,
    PER_THREAD_STREAM
);

fn or(stream: Handle, default: Handle) -> Handle {
    if stream == 0 { default } else { stream }
}

impl Configuration {
    unsafe fn launch(&self) -> Launch {
        let Self { grid, block, shared, .. } = *self;
        let mut launch = Launch { grid, block, shared, ..Launch::default() };
        if !self.attributes.is_null() {
            for attribute in
                unsafe { slice::from_raw_parts(self.attributes, self.attribute_count as usize) }
            {
                match (attribute.id, attribute.value) {
                    (COOPERATIVE, [is_set, ..]) => launch.is_cooperative = is_set != 0,
                    (CLUSTER_DIMENSION, [x, y, z, ..]) => launch.cluster = [x, y, z],
                    _ => {}
                }
            }
        }
        launch
    }
}

/// A node does not run now, so the listener can only count it. Its function is its first field.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuGraphAddKernelNode_v2(
    node: usize,
    graph: Handle,
    dependencies: usize,
    count: usize,
    parameters: *const Handle,
) -> Status {
    let add = || real!(cuGraphAddKernelNode_v2(node, graph, dependencies, count, parameters));
    let Some(&function) = unsafe { parameters.as_ref() }.filter(|&&it| it != 0) else {
        return add();
    };
    let call = Call { function, stream: LEGACY_STREAM, arguments: null(), extra: null() };
    announce(call, Launch { is_in_graph: true, ..Launch::default() }, &add)
}
