//! The results as SVG: a row for each group, a dot for each case, and a bar at the geometric mean.

use std::fmt::Write;

use super::results::{Case, Group, Results, figures, geometric_mean};

const NAMES_WIDTH: f64 = 110.0;
const PLOT_WIDTH: f64 = 320.0;
/// The room beside each plot, where the means are written.
const MEANS_WIDTH: f64 = 85.0;
const ROW_HEIGHT: f64 = 24.0;
const TOP: f64 = 52.0;
/// The least room between the labels of two ticks.
const TICK_SPACING: f64 = 34.0;
const STYLE: &str = "text{font:12px sans-serif;fill:#1c2330}.title{font-weight:bold}\
    .quiet{fill:#667085;font-size:11px}circle{fill:#2563c9;opacity:.45}line{stroke:#e2e5eb}\
    .parity{stroke:#667085}.mean{stroke:#c2362b;stroke-width:2.5}";

struct Panel {
    title: &'static str,
    remark: &'static str,
    figure: fn(&Case) -> Option<f64>,
    ticks: &'static [f64],
    decimals: usize,
}

const PANELS: [Panel; 2] = [
    Panel {
        title: "Compile speed, in times ptxas's",
        remark: "higher is better",
        figure: Case::compile_speedup,
        ticks: &[1.0, 10.0, 100.0, 0.1, 2.0, 5.0, 20.0, 50.0, 0.2, 0.5],
        decimals: 1,
    },
    Panel {
        title: "Kernel time, as a share of ptxas's",
        remark: "lower is better",
        figure: Case::kernel_time,
        ticks: &[1.0, 0.5, 2.0, 0.25, 4.0, 0.8, 1.2, 1.5, 0.6, 0.7, 0.9, 1.1, 0.95, 1.05],
        decimals: 3,
    },
];

pub fn draw(results: &Results) -> String {
    let has_figures = |group: &Group, panel: &Panel| !figures(group, panel.figure).is_empty();
    let mut groups = results.groups();
    groups.retain(|(_, group)| PANELS.iter().any(|panel| has_figures(group, panel)));
    let panels = Vec::from_iter(PANELS.iter().filter(|panel| has_figures(&results.all(), panel)));
    let left_of = |index: usize| NAMES_WIDTH + (PLOT_WIDTH + MEANS_WIDTH) * index as f64;
    let (width, height) = (left_of(panels.len()), middle_of(groups.len()) + 16.0);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' width='{width}'>\n\
         <style>{STYLE}</style>\n<rect width='100%' height='100%' fill='white'/>\n"
    );
    for (row, (name, _)) in groups.iter().enumerate() {
        let class = if row + 1 == groups.len() { "title" } else { "" };
        text(&mut svg, class, (NAMES_WIDTH - 10.0, middle_of(row) + 4.0), "end", name);
    }
    for (index, panel) in panels.into_iter().enumerate() {
        panel.draw(&mut svg, left_of(index), &groups, &figures(&results.all(), panel.figure));
    }
    svg + "</svg>\n"
}

fn middle_of(row: usize) -> f64 {
    TOP + ROW_HEIGHT * (row as f64 + 0.5)
}

impl Panel {
    /// The axis is logarithmic, and takes in parity and `all` the figures, which are in order.
    fn draw(&self, svg: &mut String, left: f64, groups: &[(&str, Group)], all: &[(&str, f64)]) {
        let (low, high) = (all[0].1.min(1.0) / 1.03, all[all.len() - 1].1.max(1.0) * 1.03);
        let place = |figure: f64| left + PLOT_WIDTH * (figure / low).ln() / (high / low).ln();
        let bottom = TOP + ROW_HEIGHT * groups.len() as f64;
        text(svg, "title", (left, 22.0), "start", self.title);
        let legend = format!("{}; a dot is a case, a bar the geometric mean", self.remark);
        text(svg, "quiet", (left, 38.0), "start", &legend);
        let mut taken = Vec::new();
        for &tick in self.ticks.iter().filter(|tick| (low..high).contains(tick)) {
            let x = place(tick);
            if taken.iter().all(|other: &f64| (other - x).abs() >= TICK_SPACING) {
                taken.push(x);
                upright(svg, if tick == 1.0 { "parity" } else { "" }, x, TOP, bottom);
                text(svg, "quiet", (x, bottom + 15.0), "middle", &format!("{tick}x"));
            }
        }
        for (row, (_, group)) in groups.iter().enumerate() {
            let (y, figures) = (middle_of(row), figures(group, self.figure));
            for (index, &(name, figure)) in figures.iter().enumerate() {
                let (x, y) = (place(figure), y + [0.0, -4.0, 4.0][index % 3]);
                let title = escaped(&format!("{name}: {figure:.*}x", self.decimals));
                _ = writeln!(
                    svg,
                    "<circle cx='{x:.1}' cy='{y}' r='3'><title>{title}</title></circle>"
                );
            }
            if !figures.is_empty() {
                let mean = geometric_mean(&figures);
                upright(svg, "mean", place(mean), y - 9.0, y + 9.0);
                let label = format!("{mean:.*}x", self.decimals);
                text(svg, "", (left + PLOT_WIDTH + 52.0, y + 4.0), "end", &label);
            }
        }
    }
}

fn upright(svg: &mut String, class: &str, x: f64, top: f64, bottom: f64) {
    _ = writeln!(svg, "<line class='{class}' x1='{x:.1}' x2='{x:.1}' y1='{top}' y2='{bottom}'/>");
}

fn text(svg: &mut String, class: &str, (x, y): (f64, f64), anchor: &str, words: &str) {
    let words = escaped(words);
    _ = writeln!(
        svg,
        "<text class='{class}' x='{x:.1}' y='{y}' text-anchor='{anchor}'>{words}</text>"
    );
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
