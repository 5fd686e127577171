//! The HTML report, in a real browser.

use std::{fs, process::Command};

use super::{common, explain::SAMPLE, warpsmith};

const SOURCE: &str = "void sample() {\n  sum = *data;\n  while (--left)\n    sum += square(t[left]); // </script><img src=x onerror=alert(1)>\n  *data = sum;\n}\n";

/// Clicks on the source's fourth line, and leaves the rows that are marked then in the title.
const CLICK: &str = r##"<script>
document.querySelectorAll("#source .row")[3].click();
const marked = (pane) => [...document.querySelectorAll(`#${pane} .chosen .text`)].map((it) => it.textContent.trim().split(" ")[0]);
document.title = `marked: ${marked("ptx").join(" ")} / ${marked("sass").join(" ")}`;
</script></body>"##;

#[test]
fn a_line_of_source_leads_to_its_ptx_and_its_sass() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("sample.ptx"), SAMPLE).unwrap();
    fs::write(path("sample.cu"), SOURCE).unwrap();
    assert!(warpsmith(folder.path(), ["sample.ptx", "--report", "report.html"]).status.success());
    let page = fs::read_to_string(path("report.html")).unwrap();
    assert!(page.contains("onerror") && !page.contains("<img") && !page.contains("://"));

    let Some(browser) = common::tool("chromium") else { return };
    fs::write(path("clicked.html"), page.replace("</body>", CLICK)).unwrap();
    let mut command = Command::new(browser);
    command.args([
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
    ]);
    command
        .args(["--window-size=1400,1400", "--dump-dom"])
        .arg(format!("--user-data-dir={}", path("profile").display()));
    let shown =
        String::from_utf8(command.arg(path("clicked.html")).output().unwrap().stdout).unwrap();
    let (_, title) = shown.split_once("<title>").unwrap();
    let (ptx, sass) = title.split_once("</title>").unwrap().0.split_once(" / ").unwrap();
    assert_eq!(ptx, "marked: mul.wide.u32 add.u64 ld.local.f32 mul.f32 add.f32 st.local.f32");
    assert!(
        ["LDL", "FFMA", "STL"].iter().all(|it| sass.contains(it)) && !sass.contains("STG"),
        "{sass}"
    );
    assert!(shown.contains("&lt;img src=x") && !shown.contains("<img"));
    assert_eq!(shown.matches("<path class=\"curve\"").count(), 2);
}
