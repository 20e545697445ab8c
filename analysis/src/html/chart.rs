use std::collections::BTreeSet;

use super::axis::{Axis, Frame};
use super::{Figure, colour, escape};

type Point = (f64, f64);

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Line,
    Points,
    /// Each bar is its two top corners.
    Bars,
}

struct Series {
    name: String,
    mark: Mark,
    points: Vec<Point>,
}

/// Lines, points and bars on two axes. Each series gets the next colour, and those with names get a legend.
///
/// However many points there are, only what can be seen is written.
pub struct Chart {
    title: String,
    axes: [Axis; 2],
    size: [f64; 2],
    series: Vec<Series>,
    verticals: Vec<(f64, String)>,
}

impl Chart {
    /// The width of a page, for [`size`](Self::size).
    pub const FULL_WIDTH: f64 = 1160.0;

    /// An empty chart, of which two fit side by side.
    pub fn new(title: &str, x: Axis, y: Axis) -> Self {
        Self { title: title.into(), axes: [x, y], size: [570.0, 300.0], series: Vec::new(), verticals: Vec::new() }
    }

    /// The same at another size, in pixels.
    pub fn size(self, width: f64, height: f64) -> Self {
        Self { size: [width, height], ..self }
    }

    fn add(mut self, name: &str, mark: Mark, points: impl IntoIterator<Item = Point>) -> Self {
        self.series.push(Series { name: name.into(), mark, points: points.into_iter().collect() });
        self
    }

    /// Adds a line through points in order. One that cannot be drawn, such as a NaN, leaves a gap.
    pub fn line(self, name: &str, points: impl IntoIterator<Item = Point>) -> Self {
        self.add(name, Mark::Line, points)
    }

    /// Adds a dot for each point.
    pub fn points(self, name: &str, points: impl IntoIterator<Item = Point>) -> Self {
        self.add(name, Mark::Points, points)
    }

    /// Adds bars, each given by its left edge, its right edge and its height.
    pub fn bars(mut self, name: &str, bars: impl IntoIterator<Item = (f64, f64, f64)>) -> Self {
        self.axes[1] = self.axes[1].clone().from(0.0);
        self.add(name, Mark::Bars, bars.into_iter().flat_map(|(left, right, height)| [(left, height), (right, height)]))
    }

    /// Adds the counts of `values` in bins that are equally wide on the first axis.
    pub fn histogram(self, name: &str, values: &[f64], bins: usize) -> Self {
        let (scale, mut counts) = (self.axes[0].fit(values.iter().copied(), 0.0), vec![0.0; bins]);
        for share in values.iter().filter_map(|&value| scale.share(value)).filter(|at| (0.0..=1.0).contains(at)) {
            counts[((share * bins as f64) as usize).min(bins - 1)] += 1.0;
        }
        let edge = |bin: usize| scale.at(bin as f64 / bins as f64);
        self.bars(name, (0..bins).map(|bin| (edge(bin), edge(bin + 1), counts[bin])))
    }

    /// Adds a dashed line at `x`, if that is within the data's range.
    pub fn vertical(mut self, x: f64, label: &str) -> Self {
        self.verticals.push((x, label.into()));
        self
    }

    /// Draws it.
    pub fn figure(&self) -> Figure {
        let [x, y] = &self.axes;
        let drawn = |point: &&Point| x.position(point.0).and(y.position(point.1)).is_some();
        let all = || self.series.iter().flat_map(|series| &series.points).filter(drawn);
        let frame = Frame {
            x: x.fit(all().map(|point| point.0), 0.02),
            y: y.fit(all().map(|point| point.1), 0.05),
            inner: Frame::inner_of(self.size),
        };
        let (mut svg, mut keys) = (String::new(), String::new());
        for (index, Series { name, mark, points }) in self.series.iter().enumerate() {
            let (paint, places) = (colour::css(colour::of_label(index)), points.iter().map(|&at| frame.place(at)));
            svg += &match mark {
                Mark::Line => format!("<path class=line stroke=\"{paint}\" d=\"{}\"/>", line(places)),
                Mark::Points => {
                    let width = if points.len() > 500 { 2.5 } else { 5.0 };
                    format!(
                        "<path class=line style=\"stroke-width:{width}\" stroke=\"{paint}\" d=\"{}\"/>",
                        dots(places)
                    )
                }
                Mark::Bars => format!("<path fill=\"{paint}\" opacity=.7 d=\"{}\"/>", bars(places, frame.inner[1])),
            };
            keys.extend((!name.is_empty()).then(|| colour::key(colour::of_label(index), name)));
        }
        let verticals = self.verticals.iter().filter_map(|(x, label)| Some((frame.x.share(*x)?, escape(label))));
        for (share, label) in verticals.filter(|(share, _)| (0.0..=1.0).contains(share)) {
            let (x, (anchor, shift)) = (share * frame.inner[0], if share > 0.8 { ("end", -4) } else { ("start", 4) });
            svg += &format!("<path class=rule d=\"M{x:.1} 0v{}\"/>", frame.inner[1]);
            svg += &format!("<text x={x:.1} y=13 dx={shift} text-anchor={anchor}>{label}</text>");
        }
        Figure::new(&self.title, frame.size(), &frame.draw(&svg), &colour::legend(&keys))
    }
}

/// Of the points within one column of pixels, only the first, the lowest, the highest and the last show.
fn line(places: impl Iterator<Item = Option<Point>>) -> String {
    let (places, mut path): (Vec<_>, _) = (places.collect(), String::new());
    let mut last_start = None;
    for stretch in places.split(Option::is_none) {
        let stretch: Vec<Point> = stretch.iter().flatten().copied().collect();
        let mut shown = Vec::new();
        for column in stretch.chunk_by(|one, other| one.0.floor() == other.0.floor()) {
            let by_height = |one: &usize, other: &usize| column[*one].1.total_cmp(&column[*other].1);
            let all = 0..column.len();
            let ends = [Some(0), all.clone().min_by(by_height), all.max_by(by_height), Some(column.len() - 1)];
            shown.extend(ends.into_iter().flatten().collect::<BTreeSet<_>>().into_iter().map(|at| column[at]));
        }
        let Some(&(x, y)) = shown.first() else { continue };
        // A step of no length makes a point between two gaps show.
        if last_start.replace((x.round(), y.round())) != Some((x.round(), y.round())) || shown.len() > 1 {
            path += &format!("M{x:.1} {y:.1}h0");
            path.extend(shown[1..].iter().map(|(x, y)| format!("L{x:.1} {y:.1}")));
        }
    }
    path
}

fn dots(places: impl Iterator<Item = Option<Point>>) -> String {
    let pixels: BTreeSet<_> = places.flatten().map(|(x, y)| (x.round() as i64, y.round() as i64)).collect();
    pixels.into_iter().map(|(x, y)| format!("M{x} {y}h0")).collect()
}

fn bars(places: impl Iterator<Item = Option<Point>>, floor: f64) -> String {
    let bar = |corners: &[Option<Point>]| {
        let ((left, top), (right, _)) = corners[0].zip(corners[1])?;
        Some(format!("M{left:.1} {floor}V{top:.1}H{right:.1}V{floor}z"))
    };
    places.collect::<Vec<_>>().chunks_exact(2).filter_map(bar).collect()
}
