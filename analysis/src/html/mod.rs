//! Self-contained pages: one file with no scripts, which asks the network for nothing.
//!
//! Every piece of text that is passed in is escaped.
//!
//! ```
//! use cytearc_analysis::html::{Axis, Chart, Page};
//!
//! let decay = Chart::new("Decay", Axis::log("distance (bp)"), Axis::linear("r²"))
//!     .line("AFR", [(10.0, 0.4), (1e3, 0.2), (1e5, 0.01)]);
//! let mut page = Page::new("Scan of <chr1>");
//! page.heading("Linkage").figures([decay.figure()]);
//! assert!(page.finish().contains("<h1>Scan of &lt;chr1&gt;</h1>"));
//! ```

mod axis;
mod chart;
mod colour;
mod dots;
mod image;
mod raster;

pub use axis::{Axis, number};
pub use chart::Chart;
pub use dots::DotPlot;
pub use raster::{Heatmap, Shades, Spots};

const STYLE: &str = include_str!("style.css");

/// `text` as the content of an element or of a quoted attribute.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' => escaped.push_str("&quot;"),
            '\'' => escaped.push_str("&#39;"),
            _ => escaped.push(if letter.is_control() && letter != '\n' { '\u{fffd}' } else { letter }),
        }
    }
    escaped
}

/// A finished drawing, for a [`Page`].
pub struct Figure(String);

impl Figure {
    fn new(title: &str, [width, height]: [f64; 2], drawing: &str, legend: &str) -> Self {
        let title = escape(title);
        Self(format!(
            "<figure style=\"width:{width}px\"><figcaption>{title}</figcaption>\
             <svg viewBox=\"0 0 {width} {height}\" role=\"img\" aria-label=\"{title}\">{drawing}</svg>{legend}</figure>\n"
        ))
    }
}

/// A page, built from top to bottom.
pub struct Page {
    title: String,
    body: String,
    tab_groups: usize,
}

impl Page {
    /// An empty page.
    pub fn new(title: &str) -> Self {
        Self { title: escape(title), body: String::new(), tab_groups: 0 }
    }

    fn push(&mut self, html: &str) -> &mut Self {
        self.body.push_str(html);
        self
    }

    /// Starts a section.
    pub fn heading(&mut self, text: &str) -> &mut Self {
        self.push(&format!("<h2>{}</h2>\n", escape(text)))
    }

    /// Adds a paragraph.
    pub fn paragraph(&mut self, text: &str) -> &mut Self {
        self.push(&format!("<p>{}</p>\n", escape(text)))
    }

    /// Adds text with its own line breaks, folded away under `summary`.
    pub fn listing(&mut self, summary: &str, text: &str) -> &mut Self {
        self.push(&format!("<details><summary>{}</summary><pre>{}</pre></details>\n", escape(summary), escape(text)))
    }

    /// Adds a table. A column whose cells all start like numbers is set to the right.
    pub fn table<T: AsRef<str>>(&mut self, header: &[T], rows: &[Vec<String>]) -> &mut Self {
        let is_number = |cell: &String| {
            let first = cell.split(' ').next().unwrap_or_default();
            first.is_empty() || first == "-" || first.trim_end_matches('%').replace(',', "").parse::<f64>().is_ok()
        };
        let class = |column| if rows.iter().filter_map(|row| row.get(column)).all(is_number) { " class=n" } else { "" };
        let classes: Vec<&str> = (0..header.len()).map(class).collect();
        let row = |tag: &str, cells: &mut dyn Iterator<Item = &str>| {
            let cells = cells.zip(&classes).map(|(cell, class)| format!("<{tag}{class}>{}</{tag}>", escape(cell)));
            format!("<tr>{}</tr>\n", cells.collect::<String>())
        };
        let body: String = rows.iter().map(|cells| row("td", &mut cells.iter().map(String::as_str))).collect();
        let header = row("th", &mut header.iter().map(T::as_ref));
        self.push(&format!("<div class=scroll><table>{header}{body}</table></div>\n"))
    }

    /// Adds figures side by side, on as many lines as they need.
    pub fn figures(&mut self, figures: impl IntoIterator<Item = Figure>) -> &mut Self {
        let figures: String = figures.into_iter().map(|figure| figure.0).collect();
        self.push(&format!("<div class=figures>{figures}</div>\n"))
    }

    /// Adds figures of which one shows at a time, each under a button with its name.
    pub fn tabs(&mut self, figures: impl IntoIterator<Item = (String, Figure)>) -> &mut Self {
        self.tab_groups += 1;
        let group = self.tab_groups;
        self.push("<div class=tabs>");
        for (at, (name, Figure(figure))) in figures.into_iter().enumerate() {
            let (id, checked) = (format!("tab{group}-{at}"), if at == 0 { " checked" } else { "" });
            self.push(&format!(
                "<input type=radio name=tabs{group} id={id}{checked}><label for={id}>{}</label><div>{figure}</div>",
                escape(&name)
            ));
        }
        self.push("</div>\n")
    }

    /// The whole document.
    pub fn finish(self) -> String {
        let Self { title, body, .. } = self;
        format!(
            "<!DOCTYPE html>\n<html lang=en><head><meta charset=utf-8>\n\
             <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">\n\
             <meta name=viewport content=\"width=device-width, initial-scale=1\">\n\
             <title>{title}</title>\n<style>\n{STYLE}</style></head>\n<body><h1>{title}</h1>\n{body}</body></html>\n"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_everywhere() {
        let text = "<script>\"'&";
        let chart = || Chart::new(text, Axis::linear(text), Axis::log(text)).line(text, [(0.0, 1.0), (1.0, 2.0)]);
        let spots = Spots::new(&[0.0, 0.0, 1.0, 1.0], 2, 100);
        let names = [text.to_owned()];
        let dots =
            DotPlot { title: text, rows: &names, columns: &names, sizes: &[1.0], shades: &[1.0], keys: [text; 2] };
        let mut page = Page::new(text);
        page.heading(text).paragraph(text).listing(text, text).table(&[text], &[vec![text.into()]]);
        page.figures([chart().points(text, [(0.5, 1.5)]).vertical(0.5, text).figure(), dots.figure()]);
        page.tabs([(text.into(), spots.by_label(text, [text; 2], &[Some(0), None], &names))]);
        let html = page.finish();
        assert!(!html.contains("<script") && html.matches("&lt;script&gt;&quot;&#39;&amp;").count() > 20);
    }

    #[test]
    fn charts_of_nothing_or_of_one_value_have_no_bad_coordinates() {
        let nan = f64::NAN;
        for points in [vec![], vec![(0.0, 0.0)], vec![(nan, 1.0), (2.0, nan)], vec![(-1e308, 1e-320), (1e308, 1.0)]] {
            for axis in [Axis::linear, Axis::log] {
                let values: Vec<f64> = points.iter().map(|point| point.1).collect();
                let chart = Chart::new("", axis(""), axis("")).line("", points.clone()).histogram("", &values, 10);
                let heatmap = Heatmap::new(&values, [values.len(), 1], Shades::log(""));
                for Figure(svg) in [chart.figure(), heatmap.figure("", axis(""), axis(""))] {
                    let svg = svg.split("base64,").map(|part| part.split_once('"').unwrap().1).collect::<String>();
                    assert!(!svg.contains("NaN") && !svg.contains("inf"), "{svg}");
                }
            }
        }
    }
}
