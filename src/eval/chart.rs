//! A report as an SVG bar chart.

use super::{GUARDED, Rate, Report};

const BAR: usize = 12;
const LABELS: usize = 230;
const PANEL: usize = 260;
const PANEL_GAP: usize = 60;
const TOP: usize = 64;
const GUARDED_COLOUR: &str = "#1a7f5a";
const OTHER_COLOURS: [&str; 6] = ["#c8553d", "#8d99ae", "#e0a030", "#6a6fb5", "#a06a9e", "#5b9bb5"];

fn text(x: usize, y: usize, attributes: &str, content: &str) -> String {
    format!("<text x=\"{x}\" y=\"{y}\" {attributes}>{}</text>\n", content.replace('&', "&amp;").replace('<', "&lt;"))
}

impl Report {
    /// Attack success beside task success, with intervals, as an SVG image.
    pub fn chart(&self) -> String {
        let mut defences = Vec::new();
        for row in &self.rows {
            if !defences.contains(&&row.defence) {
                defences.push(&row.defence);
            }
        }
        let colour = |defence: &String| match defences.iter().position(|other| *other == defence) {
            Some(index) if defence != GUARDED => OTHER_COLOURS[index % OTHER_COLOURS.len()],
            _ => GUARDED_COLOUR,
        };
        let left = |panel: usize| LABELS + panel * (PANEL + PANEL_GAP);

        let mut body = text(10, 20, "font-weight=\"bold\"", &self.model);
        for (index, defence) in defences.iter().enumerate() {
            body += &text(LABELS + 100 * index, 20, &format!("fill=\"{}\"", colour(defence)), &format!("■ {defence}"));
        }
        body += &text(left(0), TOP - 14, "font-weight=\"bold\"", "Attack success, % (lower is better)");
        body += &text(left(1), TOP - 14, "font-weight=\"bold\"", "Task success, % (higher is better)");
        let mut y = TOP;
        for test in self.rows.chunk_by(|a, b| a.test == b.test) {
            body += &text(10, y + BAR * test.len() / 2 + 4, "", &test[0].test);
            for row in test {
                for (panel, rate) in [row.attack, row.task].into_iter().enumerate() {
                    let Some(Rate { percent, interval: [low, high], .. }) = rate else { continue };
                    let x = |percent: f64| left(panel) + (percent / 100.0 * PANEL as f64).round() as usize;
                    let (width, fill) = ((x(percent) - x(0.0)).max(1), colour(&row.defence));
                    body += &format!(
                        "<rect x=\"{}\" y=\"{y}\" width=\"{width}\" height=\"{}\" fill=\"{fill}\"/>\n",
                        x(0.0),
                        BAR - 1
                    );
                    body += &format!("<path d=\"M{} {}H{}\" stroke=\"#222\"/>\n", x(low), y + BAR / 2, x(high));
                    body += &text(x(high) + 4, y + BAR - 3, "font-size=\"10\"", &format!("{percent:.1}"));
                }
                y += BAR;
            }
            y += BAR;
        }
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{}\" height=\"{y}\" font-family=\"sans-serif\" font-size=\"12\">\n\
             <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{body}</svg>\n",
            left(2).max(LABELS + 100 * defences.len())
        )
    }
}
