//! The report as one page that needs nothing else: the JSON, and a script that draws it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Error, Explanation, Subject, places::Places};
use crate::ptx;

const PAGE: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/page.css");
const SCRIPTS: [&str; 3] =
    [include_str!("page/panes.js"), include_str!("page/plots.js"), include_str!("page/page.js")];

#[derive(Serialize)]
struct Data<'a> {
    report: &'a Explanation,
    ptx: &'a str,
    /// Each source file that an instruction comes from, with its text if that could be read.
    files: Vec<(String, Option<String>)>,
    /// A PTX line, with the index of its source file and its line there.
    origins: Vec<(usize, usize, u32)>,
}

impl Explanation {
    /// `read` gives the text of a source file that the PTX names.
    pub fn html(
        &self,
        subject: Subject,
        read: impl Fn(&str) -> Option<String>,
    ) -> Result<String, Error> {
        let module = ptx::check(subject.ptx, subject.options.architecture)?;
        let mut places = Vec::from_iter(Places::new(subject.ptx, &module).all());
        places.sort();
        let mut data =
            Data { report: self, ptx: subject.ptx, files: Vec::new(), origins: Vec::new() };
        let mut indices = BTreeMap::new();
        for (ptx_line, source) in
            places.into_iter().filter_map(|it| Some((it.ptx_line, it.source?)))
        {
            let index = *indices.entry(source.file).or_insert_with_key(|path| {
                data.files.push((path.clone(), read(path)));
                data.files.len() - 1
            });
            data.origins.push((ptx_line, index, source.line));
        }
        // Without a `<`, no text of the user's can end the element that holds it.
        let data = serde_json::to_string(&data)?.replace('<', "\\u003c");
        let page = PAGE.replace("/* style */", STYLE).replace("/* script */", &SCRIPTS.concat());
        Ok(page.replacen("\"data goes here\"", &data, 1))
    }
}
