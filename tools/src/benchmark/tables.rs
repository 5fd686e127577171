//! The results as Markdown. A table that would have no rows is left out.

use super::results::{Build, Case, Group, Results, figures, geometric_mean};

/// A kernel counts as faster or slower when its time differs by this share.
const MARGIN: f64 = 0.05;
/// How many of the best and of the worst cases are named.
const EXTREMES: usize = 10;

type Row = Vec<String>;

pub fn markdown(results: &Results) -> String {
    let by_group = |row: fn(&Group) -> Option<Row>| {
        let rows = results.groups().into_iter();
        Vec::from_iter(
            rows.filter_map(|(name, group)| Some([vec![name.into()], row(&group)?].concat())),
        )
    };
    let times = figures(&results.all(), Case::kernel_time);
    let named = |&(name, ratio): &(&str, f64)| {
        let Case { us, ptxas_us, .. } = results.0[name];
        let [ours, ptxas] = [us, ptxas_us].map(|time| format!("{:.1}", time.unwrap_or_default()));
        vec![name.into(), ours, ptxas, format!("{ratio:.3}x")]
    };
    let losses = times.iter().rev().take_while(|it| it.1 > 1.0).take(EXTREMES);
    let wins = times.iter().take_while(|it| it.1 < 1.0).take(EXTREMES);
    let each = "case | ours, us | ptxas, us | ratio";
    let tables = [
        (
            "Compiling, beside ptxas. Ratios are geometric means, and times are those of the processor.",
            "group | modules | speed-up | in total | least | peak memory | instructions | registers | spill bytes",
            by_group(compile_row),
        ),
        (
            "Kernel time, as a share of ptxas's.",
            "group | kernels | geometric mean | best | worst | 5% faster | 5% slower",
            by_group(kernel_row),
        ),
        ("The largest losses.", each, losses.map(named).collect()),
        ("The largest wins.", each, wins.map(named).collect()),
        (
            "Kernel time after `warpsmith tune`, as a share of the default's.",
            "group | kernels | geometric mean | best | 5% faster",
            by_group(tuning_row),
        ),
        (
            "Failures.",
            "case | error",
            results.failures().map(|(name, error)| vec![name.into(), error.into()]).collect(),
        ),
    ];
    let tables = tables.into_iter().filter(|table| !table.2.is_empty());
    Vec::from_iter(tables.map(|(title, heads, rows)| table(title, heads, &rows))).join("\n")
}

fn table(title: &str, heads: &str, rows: &[Row]) -> String {
    let mut text =
        format!("{title}\n\n| {heads} |\n| --- |{}\n", " ---: |".repeat(rows[0].len() - 1));
    for row in rows {
        text +=
            &format!("| {} |\n", Vec::from_iter(row.iter().map(|cell| escaped(cell))).join(" | "));
    }
    text
}

fn escaped(text: &str) -> String {
    let line = text.lines().next().unwrap_or_default().chars();
    line.flat_map(|symbol| {
        r"\|<>[]*`&".contains(symbol).then_some('\\').into_iter().chain([symbol])
    })
    .collect()
}

fn compile_row(group: &Group) -> Option<Row> {
    let speedups = figures(group, Case::compile_speedup);
    let least = speedups.first()?.1;
    let ratio = |figure: fn(&Build) -> f64| {
        geometric_mean(&figures(group, |case| {
            case.builds().map(|(ours, ptxas)| figure(ours) / figure(ptxas))
        }))
    };
    let totals = |figure: fn(&Build) -> f64| {
        let builds = group.iter().filter_map(|(_, case)| case.builds());
        builds.fold([0.0; 2], |[left, right], (ours, ptxas)| {
            [left + figure(ours), right + figure(ptxas)]
        })
    };
    let (seconds, spills) = (totals(|it| it.seconds), totals(|it| it.spill_bytes as f64));
    Some(vec![
        speedups.len().to_string(),
        format!("{:.1}x", geometric_mean(&speedups)),
        format!("{:.1}x", seconds[1] / seconds[0]),
        format!("{least:.1}x"),
        format!("{:.2}x", ratio(|it| it.peak_mib)),
        format!("{:.3}x", ratio(|it| it.instructions as f64)),
        format!("{:.3}x", ratio(|it| it.registers as f64)),
        format!("{} / {}", spills[0], spills[1]),
    ])
}

fn kernel_row(group: &Group) -> Option<Row> {
    let times = figures(group, Case::kernel_time);
    let mut row = time_row(&times)?;
    row.insert(row.len() - 1, format!("{:.3}x", times.last()?.1));
    row.push(times.iter().filter(|it| it.1 >= 1.0 + MARGIN).count().to_string());
    Some(row)
}

fn tuning_row(group: &Group) -> Option<Row> {
    time_row(&figures(group, |case| case.tuned))
}

/// The count, the mean, the best, and how many are faster.
fn time_row(times: &[(&str, f64)]) -> Option<Row> {
    let [mean, best] =
        [geometric_mean(times), times.first()?.1].map(|ratio| format!("{ratio:.3}x"));
    let faster = times.iter().filter(|it| it.1 <= 1.0 - MARGIN).count();
    Some(vec![times.len().to_string(), mean, best, faster.to_string()])
}
