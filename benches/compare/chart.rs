//! The summary as an SVG: a bar for each ratio on a logarithmic axis, and a tick for its target.
//!
//! It has no background, and its colours are middle tones, so it reads on light and dark pages.

use crate::report::{self, Score};

const TEXT: &str = "#76808c";
const MET: &str = "#2f81d6";
const MISSED: &str = "#d9730d";
/// The axis runs between these powers of two.
const LEAST_POWER: i32 = -3;
const MOST_POWER: i32 = 5;
const AXIS_LEFT: f64 = 400.0;
const OCTAVE_WIDTH: f64 = 44.0;
const WIDTH: usize = 870;
const ROW_HEIGHT: usize = 20;

pub fn draw(scores: &[Score]) -> String {
    let height = middle_of(scores.len());
    let mut lines = vec![
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' viewBox='0 0 {WIDTH} {height}' \
             font-family='sans-serif' font-size='12' fill='{TEXT}'>"
        ),
        "<title>Unstale's ratio to its peers, against each target</title>".to_owned(),
        label(AXIS_LEFT - 40.0, 12, "end", "Bar: measured. Tick: target."),
    ];
    for ratio in (LEAST_POWER..=MOST_POWER).map(|power| 2_f64.powi(power)) {
        let x = place(ratio);
        lines.push(label(x, 12, "middle", &format!("{ratio}x")));
        let grid = format!("<path d='M{x} 22V{height}' stroke='{TEXT}' opacity='0.25'/>");
        lines.push(grid);
    }
    for (row, score) in scores.iter().enumerate() {
        lines.extend(draw_row(score, middle_of(row)));
    }
    lines.push("</svg>\n".to_owned());
    lines.join("\n")
}

fn draw_row(score: &Score, y: usize) -> Vec<String> {
    let (colour, verdict) = match score.target {
        None => (TEXT, ""),
        Some(_) if score.is_missed() => (MISSED, ", missed"),
        Some(_) => (MET, ""),
    };
    let end = place(score.ratio()).max(AXIS_LEFT + 2.0);
    let figure = report::ratio(score.ratio(), 1.0) + verdict;
    let mut lines = vec![
        label(AXIS_LEFT - 8.0, y, "end", &score.work),
        format!("<path d='M{AXIS_LEFT} {y}H{end}' stroke='{colour}' stroke-width='9'/>"),
        label(place(f64::MAX) + 12.0, y, "start", &figure),
    ];
    let tick = |x| {
        format!(
            "<path d='M{x} {}v18' stroke='{TEXT}' stroke-width='3'/>",
            y - 9
        )
    };
    lines.extend(score.target.map(place).map(tick));
    lines
}

fn middle_of(row: usize) -> usize {
    (row + 2) * ROW_HEIGHT - 4
}

fn place(ratio: f64) -> f64 {
    let (least, most) = (f64::from(LEAST_POWER), f64::from(MOST_POWER));
    (AXIS_LEFT + (ratio.log2().clamp(least, most) - least) * OCTAVE_WIDTH).round()
}

fn label(x: f64, y: usize, anchor: &str, text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;");
    let (text, baseline) = (text.replace('`', ""), y + 4);
    format!("<text x='{x}' y='{baseline}' text-anchor='{anchor}'>{text}</text>")
}
