use super::{Figure, colour, escape};

const STEP: f64 = 16.0;
/// About the width of a letter.
const LETTER: f64 = 7.5;
const LONGEST: usize = 24;

/// A grid of dots, each with a size and a colour.
pub struct DotPlot<'a> {
    /// Its caption.
    pub title: &'a str,
    /// The name of each row.
    pub rows: &'a [String],
    /// The name of each column.
    pub columns: &'a [String],
    /// The area of each dot, from 0 to 1, in C order.
    pub sizes: &'a [f64],
    /// The colour of each dot, likewise.
    pub shades: &'a [f64],
    /// What sizes and shades stand for.
    pub keys: [&'a str; 2],
}

impl DotPlot<'_> {
    /// Draws it.
    pub fn figure(&self) -> Figure {
        let room = |names: &[String]| {
            12.0 + LETTER * names.iter().map(|name| name.chars().count().min(LONGEST)).max().unwrap_or(0) as f64
        };
        let short = |name: &str| escape(&name.chars().take(LONGEST).collect::<String>());
        let (left, top) = (room(self.rows), room(self.columns));
        let [width, height] = [self.columns, self.rows].map(|names| STEP * names.len() as f64);
        let centre = |start: f64, at: usize| start + STEP * (at as f64 + 0.5);
        let mut svg = String::new();
        for (column, name) in self.columns.iter().enumerate() {
            let x = centre(left, column);
            svg += &format!("<path class=grid d=\"M{x} {top}v{height}\"/>");
            svg += &format!("<text transform=\"translate({x} {top})rotate(-90)\" x=5 y=4>{}</text>", short(name));
        }
        for (row, name) in self.rows.iter().enumerate() {
            let y = centre(top, row);
            svg += &format!("<text x={left} dx=-5 y={y} dy=4 text-anchor=end>{}</text>", short(name));
            for (column, other) in self.columns.iter().enumerate() {
                let at = row * self.columns.len() + column;
                let (size, x) = (self.sizes[at], centre(left, column));
                if size >= 0.005 {
                    let (radius, fill) =
                        (size.sqrt() * (STEP / 2.0 - 0.5), colour::css(colour::of_share(self.shades[at])));
                    let hint = escape(&format!("{other} in {name}: {:.0}%", 100.0 * size));
                    svg +=
                        &format!("<circle cx={x} cy={y} r={radius:.1} fill=\"{fill}\"><title>{hint}</title></circle>");
                }
            }
        }
        svg += &format!("<path class=frame d=\"M{left} {top}h{width}v{height}H{left}z\"/>");
        let keys = format!("<span>area: {}</span>{}", escape(self.keys[0]), colour::ramp_key(self.keys[1], ["0", "1"]));
        Figure::new(self.title, [(left + width + 2.0).max(420.0), top + height + 6.0], &svg, &colour::legend(&keys))
    }
}
