//! Fatbins: ours, fatbinary's, and those inside host files.

use warpsmith::Architecture;
use warpsmith_cubin::fatbin::{self, Compression, Image, Kind};

use super::{Folder, MODULE, common};

const COMPRESSIONS: [Compression; 3] = [Compression::None, Compression::Lz4, Compression::Zstd];

impl Folder {
    /// With `k.cubin`, and with `k.fatbin` of the same cubin, one for sm_90a and the PTX.
    pub fn with_fatbin(self, compression: Compression) -> Self {
        self.run("k.ptx -o k.cubin");
        let line =
            format!("fatbin create k.ptx --arch sm_90,sm_90a --compress {compression} -o k.fatbin");
        assert_eq!(self.run(&line).stderr, "");
        self
    }
}

#[test]
fn what_goes_in_comes_out() {
    for compression in COMPRESSIONS {
        let folder = Folder::new().with_fatbin(compression);
        let list = folder.run("fatbin list k.fatbin").stdout;
        let rows = list.lines().skip(1).map(|row| Vec::from_iter(row.split_whitespace()));
        let rows = Vec::from_iter(rows.map(|row| [row[1], row[2], row[5]].join(" ")));
        let images = ["cubin sm_90", "cubin sm_90a", "ptx sm_90"];
        assert_eq!(rows, images.map(|image| format!("{image} {compression}")));

        assert_eq!(
            folder.run("fatbin extract k.fatbin --arch sm_90 -o x").stdout.lines().count(),
            2
        );
        assert_eq!(folder.read("x/k.1.sm_90.cubin"), folder.read("k.cubin"));
        assert_eq!(folder.read("x/k.3.sm_90.ptx").unwrap(), MODULE.as_bytes());
    }
}

#[test]
fn the_drivers_ptx_is_ascii_and_has_its_options() {
    let folder = Folder::new().with("marked.ptx", format!("\u{feff}// é\n{MODULE}\0"));
    folder.run("fatbin create marked.ptx --arch none --option=--fmad=false -o out");
    let bytes = folder.read("out").unwrap();
    let [image] = &fatbin::images(&bytes).unwrap()[..] else { panic!("not one image") };
    assert_eq!((image.kind, image.version, &*image.options), (Kind::Ptx, (8, 0), "--fmad=false"));
    assert_eq!(image.contents().unwrap(), format!("// ?\n{MODULE} ").as_bytes());
}

#[test]
fn a_fatbin_that_would_mislead_is_not_written() {
    let folder = Folder::new().with_fatbin(Compression::None).with("bad.ptx", ".version 8.0 x");
    for (inputs, message) in [
        ("k.ptx k.cubin", "a second cubin for sm_90"),
        ("k.ptx --arch none --no-ptx", "would be empty"),
        ("k.ptx --arch sm_91", "sm_91"),
        ("k.fatbin", "not a cubin"),
        ("bad.ptx", "bad.ptx, line 1; fatal"),
    ] {
        let run = folder.run(&format!("fatbin create {inputs} -o out"));
        assert!(run.status == 2 && run.stderr.contains(message), "{inputs}: {}", run.stderr);
        assert_eq!(folder.read("out"), None);
    }
}

#[test]
fn a_stated_size_is_not_believed() {
    for compression in [Compression::Lz4, Compression::Zstd] {
        let image =
            Image::of_ptx(MODULE, Architecture::SM_90, (8, 0)).compressed(compression).unwrap();
        for size in [0, image.size - 1, image.size + 1, 1 << 31, u64::MAX] {
            assert!(Image { size, ..image.clone() }.contents().is_err(), "{compression} {size}");
        }
    }
}

#[test]
fn the_commands_find_kernels_in_fatbins_and_host_files() {
    let launch = "module = 'k.ptx'\nkernel = 'k'\ngrid = [1, 1, 1]\nblock = [1, 1, 1]\n\
                  args = [{ ptr = 'a' }]\n\
                  [buffers.a]\ntype = 'u32'\ncount = 1\nvalue = 9\noutput = true\n";
    let folder =
        Folder::new().with_fatbin(Compression::Zstd).with("a.toml", launch).with("a.a.bin", [0; 4]);
    let mut files = vec!["k.fatbin"];
    if common::tool("cc").is_some() {
        let host = ".section .nv_fatbin,\"a\"\n.incbin \"k.fatbin\"\n.zero 24\n";
        std::fs::write(folder.0.path().join("host.s"), host).unwrap();
        folder.run_program(
            "sh",
            &["-c", "cc -c host.s && cc -shared host.o -o k.so && ar rc k.a host.o"],
        );
        files.extend(["host.o", "k.so", "k.a"]);
    }
    for file in files {
        assert_eq!(
            folder.run(&format!("dis {file} --arch sm_90")).stdout,
            folder.run("dis k.cubin").stdout
        );
        for line in ["check", "diff k.fatbin", "run --emulate a.toml --cubin"] {
            let run = folder.run(&format!("{line} {file}"));
            assert_eq!(run.status, 0, "{line} {file}: {}{}", run.stdout, run.stderr);
        }
    }
    assert_eq!(folder.run("diff golden.sass k.fatbin --bless").status, 0);
    assert_eq!(folder.run("diff golden.sass k.fatbin --code").status, 0);
    let absent = "k.fatbin: it holds no cubin for sm_80, only sm_90 cubin, sm_90 ptx, sm_90a cubin";
    assert_eq!(folder.run("dis k.fatbin --arch sm_80").stderr, format!("warpsmith: {absent}\n"));
}

#[test]
fn cuobjdump_extracts_ours() {
    let Some(cuobjdump) = common::tool("cuobjdump") else { return };
    for compression in COMPRESSIONS {
        let folder = Folder::new().with_fatbin(compression);
        folder.run_program(&cuobjdump, &["-xelf", "all", "k.fatbin"]);
        assert_eq!(folder.read("k.1.sm_90.cubin"), folder.read("k.cubin"));
        assert!(folder.read("k.2.sm_90a.cubin").is_some());
        assert!(folder.run_program(&cuobjdump, &["-ptx", "k.fatbin"]).stdout.contains(MODULE));
    }
}

#[test]
fn we_extract_fatbinarys() {
    let Some(fatbinary) = common::tool("fatbinary") else { return };
    let folder = Folder::new().with_fatbin(Compression::None);
    for mode in ["none", "speed", "size"] {
        let line = format!(
            "-64 --create=n.fatbin --compress-all --compress-mode={mode} --ident=name \
             --image3=kind=elf,sm=90,file=k.cubin --image3=kind=ptx,sm=90,file=k.ptx"
        );
        assert_eq!(folder.run_program(&fatbinary, &Vec::from_iter(line.split(' '))).stderr, "");
        folder.run(&format!("fatbin extract n.fatbin -o {mode}"));
        assert_eq!(folder.read(&format!("{mode}/n.1.sm_90.cubin")), folder.read("k.cubin"));
        assert_eq!(folder.run(&format!("{mode}/n.2.sm_90.ptx")).status, 0);
        assert_eq!(folder.read("elf.o"), folder.read("k.cubin"));
    }
}
