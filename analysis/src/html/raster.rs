//! Figures with too many values for shapes, which are drawn as images.

use super::axis::{Axis, Frame, Scale, number};
use super::colour::{self, GREY, Rgb};
use super::{Figure, escape, image};

/// How values become colours: an [`Axis`], whose label names them in the legend.
pub type Shades = Axis;

const CLEAR: u8 = 0;
const MISSING: u8 = 1;
const FIRST: u8 = 2;
const COLOURS: usize = 254;

fn palette(colour: impl Fn(usize) -> Rgb) -> Vec<Rgb> {
    [GREY; FIRST as usize].into_iter().chain((0..COLOURS).map(colour)).collect()
}

fn shade(scale: &Scale, value: f64) -> Option<u8> {
    scale.share(value).map(|share| FIRST + (share.clamp(0.0, 1.0) * (COLOURS - 1) as f64).round() as u8)
}

/// The palette and the legend of a scale.
fn ramp(scale: &Scale) -> (Vec<Rgb>, String) {
    let key = colour::ramp_key(&scale.axis.label, [&number(scale.at(0.0)), &number(scale.at(1.0))]);
    (palette(|step| colour::of_share(step as f64 / (COLOURS - 1) as f64)), key)
}

fn picture(pixels: &[u8], width: usize, palette: &[Rgb], [across, up]: [f64; 2]) -> String {
    let style = if (width as f64) < across { " style=\"image-rendering:pixelated\"" } else { "" };
    let uri = image::data_uri(pixels, width, palette);
    format!("<image width={across} height={up} preserveAspectRatio=none{style} href=\"{uri}\"/>")
}

/// A matrix as colours. Values that the shades cannot place, such as NaN, are left blank.
pub struct Heatmap {
    pixels: Vec<u8>,
    shape: [usize; 2],
    scale: Scale,
}

impl Heatmap {
    /// From a matrix in C order. Its first row is drawn at the bottom.
    pub fn new<T: Copy + Into<f64>>(values: &[T], [rows, columns]: [usize; 2], shades: Shades) -> Self {
        assert_eq!(values.len(), rows * columns);
        let scale = shades.fit(values.iter().map(|&value| value.into()), 0.0);
        let pixel = |&value: &T| shade(&scale, value.into()).unwrap_or(CLEAR);
        Self { pixels: values.rchunks(columns.max(1)).flatten().map(pixel).collect(), shape: [rows, columns], scale }
    }

    /// Draws it. An axis without a range counts columns or rows from 0.
    pub fn figure(&self, title: &str, x: Axis, y: Axis) -> Figure {
        let fit = |axis: Axis, len: usize| axis.fit([-0.5, len as f64 - 0.5].into_iter(), 0.0);
        let frame = Frame { x: fit(x, self.shape[1]), y: fit(y, self.shape[0]), inner: [486.0; 2] };
        let (palette, key) = ramp(&self.scale);
        let picture = (!self.pixels.is_empty()).then(|| picture(&self.pixels, self.shape[1], &palette, frame.inner));
        Figure::new(title, frame.size(), &frame.draw(&picture.unwrap_or_default()), &colour::legend(&key))
    }
}

/// Any number of points, placed once and then coloured in several ways.
pub struct Spots {
    /// The point that shows in each pixel.
    top: Vec<u32>,
    side: usize,
    ends: [[f64; 2]; 2],
}

impl Spots {
    const NONE: u32 = u32::MAX;
    /// The most labels that are named.
    const NAMED: usize = 60;

    /// Places points by the first two of their `dims` coordinates, on a square of `side` pixels.
    pub fn new(coordinates: &[f32], dims: usize, side: usize) -> Self {
        let points = coordinates.len() / dims;
        let along = |point: usize, axis: usize| if axis < dims { coordinates[point * dims + axis].into() } else { 0.0 };
        let scales = [0, 1].map(|axis| Axis::linear("").fit((0..points).map(|point| along(point, axis)), 0.03));
        let reach: i64 =
            [(1_500, 3), (8_000, 2), (60_000, 1)].iter().find(|size| points < size.0).map_or(0, |size| size.1);
        let disc = (-reach..=reach).flat_map(|x| (-reach..=reach).map(move |y| (x, y)));
        let disc: Vec<_> = disc.filter(|(x, y)| x * x + y * y <= (reach * reach + reach - 1).max(0)).collect();
        // Stores often hold one sample after another, and the last must not hide the rest.
        let height = |point: u32| cytearc_storage::layout::fingerprint::mix(u64::from(point) + 1);
        let mut top = vec![Self::NONE; side * side];
        for point in 0..points {
            let share = |axis: usize| scales[axis].share(along(point, axis));
            let Some((x, y)) = share(0).zip(share(1)) else { continue };
            let [x, y] = [x, 1.0 - y].map(|share| (share * side as f64) as i64);
            for [x, y] in
                disc.iter().map(|step| [x + step.0, y + step.1].map(|at| at.clamp(0, side as i64 - 1) as usize))
            {
                let shown = &mut top[y * side + x];
                if *shown == Self::NONE || height(*shown) < height(point as u32) {
                    *shown = point as u32;
                }
            }
        }
        Self { top, side, ends: scales.map(|scale| [scale.low, scale.high]) }
    }

    fn figure(&self, title: &str, axes: [&str; 2], paint: Paint, pixel: impl Fn(usize) -> Option<u8>) -> Figure {
        let pixel = |&point: &u32| if point == Self::NONE { CLEAR } else { pixel(point as usize).unwrap_or(MISSING) };
        let pixels: Vec<u8> = self.top.iter().map(pixel).collect();
        let [x, y] = [0, 1].map(|axis| Axis::linear(axes[axis]).fit(self.ends[axis].into_iter(), 0.0));
        let frame = Frame { x, y, inner: [self.side as f64; 2] };
        let missing = if pixels.contains(&MISSING) { colour::key(GREY, "missing") } else { String::new() };
        let drawing = picture(&pixels, self.side, &paint.palette, frame.inner) + &paint.tags;
        Figure::new(title, frame.size(), &frame.draw(&drawing), &colour::legend(&(paint.keys + &missing)))
    }

    /// Colours each point by its index into `names`, and writes short names where their points are.
    pub fn by_label(&self, title: &str, axes: [&str; 2], labels: &[Option<u32>], names: &[String]) -> Figure {
        let named = &names[..names.len().min(Self::NAMED)];
        let mut keys: String =
            named.iter().enumerate().map(|(at, name)| colour::key(colour::of_label(at), name)).collect();
        keys.extend(
            (names.len() > named.len()).then(|| format!("<span>and {} more</span>", names.len() - named.len())),
        );
        let mut places = vec![[Vec::new(), Vec::new()]; named.len()];
        for (pixel, &point) in self.top.iter().enumerate().filter(|(_, point)| **point != Self::NONE) {
            if let Some([x, y]) = labels[point as usize].and_then(|label| places.get_mut(label as usize)) {
                x.push(pixel % self.side);
                y.push(pixel / self.side);
            }
        }
        let tag = |(place, name): ([Vec<usize>; 2], &String)| {
            let median = |mut all: Vec<usize>| {
                Some(all.len() / 2).filter(|_| !all.is_empty()).map(|half| *all.select_nth_unstable(half).1)
            };
            let [x, y] = place.map(median);
            Some(format!("<text class=tag x={} y={} dy=4 text-anchor=middle>{}</text>", x?, y?, escape(name)))
        };
        let are_numbers = names.iter().all(|name| name.parse::<u16>().is_ok());
        let tags = places.into_iter().zip(named).filter(|_| are_numbers).filter_map(tag).collect();
        let paint = Paint { palette: palette(colour::of_label), keys, tags };
        self.figure(title, axes, paint, |point| labels[point].map(|label| FIRST + (label as usize % COLOURS) as u8))
    }

    /// Colours each point by its value.
    pub fn by_value(&self, title: &str, axes: [&str; 2], values: &[f64], shades: Shades) -> Figure {
        let scale = shades.fit(values.iter().copied(), 0.0);
        let (palette, keys) = ramp(&scale);
        self.figure(title, axes, Paint { palette, keys, tags: String::new() }, |point| shade(&scale, values[point]))
    }
}

/// What goes with the pixels of [`Spots`].
struct Paint {
    palette: Vec<Rgb>,
    keys: String,
    tags: String,
}
