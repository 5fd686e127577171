//! Names the shared library, so that programs record its name and not its path.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libwarpsmith_ptx.so");
}
