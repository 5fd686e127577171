//! The cases of `ptx-tests/` and of the corpus have no finding.

use std::path::{Path, PathBuf};

use warpsmith::{cli::parse_options, ptx};

use super::{common, sanitize};

/// Launches that need a later architecture than the one given are passed over.
fn assert_silent(folders: impl IntoIterator<Item = PathBuf>, architecture: Option<&str>) {
    common::assert_launches_pass(folders, |file| {
        let (mut source, mut options) = (file.read_module()?, file.options.clone());
        if let Some(architecture) = architecture {
            let Some(older) = ptx::retarget(&source, architecture.parse()?) else { return Ok(()) };
            source = older;
            options.push(format!("-arch={architecture}"));
        }
        options.push("-lineinfo".into());
        let cubin = warpsmith::assemble(&source, &parse_options(&options)?)?.cubin;
        Ok(sanitize(&file.launch, &cubin, 0)?)
    });
}

#[test]
fn ptx_tests() {
    for architecture in [None, Some("sm_75"), Some("sm_86")] {
        assert_silent([Path::new(env!("CARGO_MANIFEST_DIR")).join("ptx-tests")], architecture);
    }
}

#[test]
fn corpus() {
    let Some(corpus) = common::corpus() else { return };
    let groups =
        "ampere-ada basic clang hopper hpc inductor language pitfalls triton triton-tensor xla";
    assert_silent(groups.split(' ').map(|group| corpus.join(group)), None);
}
