//! Reports as pages that need nothing else: the JSON, and a script that draws it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Error, Explanation};

const PAGE: &str = include_str!("page/page.html");
const INDEX: &str = include_str!("page/index.html");
const STYLE: &str = include_str!("page/page.css");
const PANES: &str = include_str!("page/panes.js");
const SCRIPTS: [&str; 4] = [
    PANES,
    include_str!("page/plots.js"),
    include_str!("page/tables.js"),
    include_str!("page/page.js"),
];

#[derive(Serialize)]
struct Data<'a> {
    report: &'a Explanation,
    modules: Vec<Module<'a>>,
    /// Each source file that an instruction comes from, with its text if that could be read.
    files: Vec<(&'a str, Option<String>)>,
}

#[derive(Serialize)]
struct Module<'a> {
    ptx: &'a str,
    /// A PTX line, with the index of its source file and its line there.
    origins: Vec<(usize, usize, u32)>,
}

impl Explanation {
    /// `read` gives the text of a source file that the PTX names.
    pub fn html(&self, read: impl Fn(&str) -> Option<String>) -> Result<String, Error> {
        let mut data = Data { report: self, modules: Vec::new(), files: Vec::new() };
        let mut indices = BTreeMap::new();
        for module in &self.modules {
            let origins = module.places.iter().filter_map(|place| {
                let source = place.source.as_ref()?;
                let index = *indices.entry(&source.file).or_insert_with(|| {
                    data.files.push((&source.file, read(&source.file)));
                    data.files.len() - 1
                });
                Some((place.ptx_line, index, source.line))
            });
            data.modules.push(Module { ptx: &module.ptx, origins: origins.collect() });
        }
        fill(PAGE, &SCRIPTS, &data)
    }
}

/// The page that ranks the kernels of a build.
pub fn index_page(data: &impl Serialize) -> Result<String, Error> {
    fill(INDEX, &[PANES, include_str!("page/index.js")], data)
}

pub fn is_index_page(bytes: &[u8]) -> bool {
    let title = "<title>warpsmith build report</title>";
    String::from_utf8_lossy(bytes).contains(title)
}

fn fill(template: &str, scripts: &[&str], data: &impl Serialize) -> Result<String, Error> {
    // Without a `<`, no text of the user's can end the element that holds it.
    let data = serde_json::to_string(data)?.replace('<', "\\u003c");
    let page = template.replace("/* style */", STYLE).replace("/* script */", &scripts.concat());
    Ok(page.replacen("\"data goes here\"", &data, 1))
}
