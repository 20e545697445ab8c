use std::fmt::Write;

use super::escape;

/// A number for people: at most four significant digits, with k, M or G from ten thousand on.
pub fn number(value: f64) -> String {
    with_digits(value, 4)
}

fn with_digits(value: f64, digits: i32) -> String {
    let plain = |value: f64| {
        let text = format!("{value:.*}", (digits - 1 - value.abs().log10().floor() as i32).max(0) as usize);
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
    };
    match value.abs() {
        0.0 => "0".into(),
        size if !size.is_finite() => "-".into(),
        size if !(1e-3..1e12).contains(&size) => {
            let text = format!("{value:.*e}", digits as usize - 1);
            let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
            format!("{}e{exponent}", mantissa.trim_end_matches('0').trim_end_matches('.'))
        }
        1e9.. => plain(value / 1e9) + "G",
        1e6.. => plain(value / 1e6) + "M",
        1e4.. => plain(value / 1e3) + "k",
        _ => plain(value),
    }
}

/// One axis of a figure. Unless it is given a range, it spans the data.
#[derive(Debug, Clone)]
pub struct Axis {
    pub(super) label: String,
    log: bool,
    ends: [Option<f64>; 2],
}

impl Axis {
    /// An axis with equal steps.
    pub fn linear(label: &str) -> Self {
        Self { label: label.into(), log: false, ends: [None; 2] }
    }

    /// An axis with equal ratios. Values of zero or less are left out.
    pub fn log(label: &str) -> Self {
        Self { log: true, ..Self::linear(label) }
    }

    /// The same, from `low` to `high`.
    pub fn range(self, low: f64, high: f64) -> Self {
        Self { ends: [Some(low), Some(high)], ..self }
    }

    /// The same, from `low` up to the data's highest.
    pub fn from(self, low: f64) -> Self {
        Self { ends: [Some(low), self.ends[1]], ..self }
    }

    /// Where a value lies in equal steps, if it can be drawn.
    pub(super) fn position(&self, value: f64) -> Option<f64> {
        Some(if self.log { value.log10() } else { value }).filter(|position| position.abs() < 1e300)
    }

    pub(super) fn value(&self, position: f64) -> f64 {
        if self.log { 10f64.powf(position) } else { position }
    }

    /// Fits it to `values`, with a `margin` of their span at each end that is not fixed.
    pub(super) fn fit(&self, values: impl Iterator<Item = f64>, margin: f64) -> Scale {
        let widen = |[low, high]: [f64; 2], at: f64| [low.min(at), high.max(at)];
        let [low, high] = values.filter_map(|value| self.position(value)).fold([f64::MAX, f64::MIN], widen);
        let [low, high] = if low <= high { [low, high] } else { [0.0, 1.0] };
        let fixed = |end: usize| self.ends[end].and_then(|value| self.position(value));
        let (low, high) = (fixed(0).unwrap_or(low), fixed(1).unwrap_or(high));
        let is_flat = high - low <= 1e-12 * low.abs().max(1e-280);
        let room =
            if is_flat { if low == 0.0 { 1.0 } else { low.abs().max(1e-280) / 2.0 } } else { (high - low) * margin };
        let high = if is_flat { low + room } else { fixed(1).unwrap_or(high + room) };
        Scale { axis: self.clone(), low: fixed(0).unwrap_or(low - room), high }
    }
}

/// An axis with its ends settled, in positions.
pub(super) struct Scale {
    pub axis: Axis,
    pub low: f64,
    pub high: f64,
}

impl Scale {
    /// How far along the axis a value lies: 0 and 1 are its ends.
    pub fn share(&self, value: f64) -> Option<f64> {
        self.axis.position(value).map(|position| ((position - self.low) / (self.high - self.low)).clamp(-1e3, 1e3))
    }

    /// The value at a share of the axis.
    pub fn at(&self, share: f64) -> f64 {
        self.axis.value(self.low + share * (self.high - self.low))
    }

    /// At most about `most` round values, each with its share and its text.
    fn ticks(&self, most: f64) -> Vec<(f64, String)> {
        let span = self.high - self.low;
        let values: Vec<f64> = if self.axis.log && span >= 1.0 {
            let factors: &[f64] = if 3.0 * span <= most { &[1.0, 2.0, 5.0] } else { &[1.0] };
            let powers = (self.low.floor() as i32..=self.high.ceil() as i32).step_by((span / most).ceil() as usize);
            powers.flat_map(|power| factors.iter().map(move |factor| factor * 10f64.powi(power))).collect()
        } else {
            let (low, high) = (self.at(0.0), self.at(1.0));
            let least = (high - low) / most;
            let unit = 10f64.powf(least.log10().floor());
            let step = [1.0, 2.0, 5.0].into_iter().find(|factor| factor * unit >= least).unwrap_or(10.0) * unit;
            (0..=most as usize + 1).map(|at| ((low / step).floor() + at as f64) * step).collect()
        };
        let tick = |value| Some((self.share(value).filter(|share| (-1e-9..=1.0 + 1e-9).contains(share))?, value));
        values.into_iter().filter_map(tick).map(|(share, value)| (share, with_digits(value, 10))).collect()
    }
}

/// The box in which data is drawn, with its two axes.
pub(super) struct Frame {
    pub x: Scale,
    pub y: Scale,
    /// The width and the height of the box.
    pub inner: [f64; 2],
}

impl Frame {
    /// The room around the box: left, top, right and bottom.
    const MARGINS: [f64; 4] = [64.0, 10.0, 20.0, 42.0];

    /// The box that leaves a whole figure of this size.
    pub fn inner_of([width, height]: [f64; 2]) -> [f64; 2] {
        let [left, top, right, bottom] = Self::MARGINS;
        [(width - left - right).max(10.0), (height - top - bottom).max(10.0)]
    }

    pub fn size(&self) -> [f64; 2] {
        let [left, top, right, bottom] = Self::MARGINS;
        [self.inner[0] + left + right, self.inner[1] + top + bottom]
    }

    /// Where a point is within the box.
    pub fn place(&self, (x, y): (f64, f64)) -> Option<(f64, f64)> {
        Some((self.x.share(x)? * self.inner[0], (1.0 - self.y.share(y)?) * self.inner[1]))
    }

    /// The axes around `content`, which is clipped to the box.
    pub fn draw(&self, content: &str) -> String {
        let ([width, height], [left, top, ..]) = (self.inner, Self::MARGINS);
        let mut svg = format!("<g transform=\"translate({left} {top})\">");
        for (share, text) in self.x.ticks((width / 60.0).max(3.0)) {
            let (x, y) = (share * width, height + 16.0);
            let _ = write!(svg, "<path class=grid d=\"M{x:.1} 0v{height}\"/>");
            let _ = write!(svg, "<text x={x:.1} y={y} text-anchor=middle>{text}</text>");
        }
        for (share, text) in self.y.ticks((height / 30.0).clamp(3.0, 10.0)) {
            let y = (1.0 - share) * height;
            let _ = write!(svg, "<path class=grid d=\"M0 {y:.1}h{width}\"/>");
            let _ = write!(svg, "<text x=-5 y={y:.1} dy=4 text-anchor=end>{text}</text>");
        }
        let (across, up) = (escape(&self.x.axis.label), escape(&self.y.axis.label));
        let (middle, below, halfway) = (width / 2.0, height + 35.0, -height / 2.0);
        svg + &format!(
            "<svg width={width} height={height}>{content}</svg><path class=frame d=\"M0 0h{width}v{height}H0z\"/>\
             <text x={middle} y={below} text-anchor=middle>{across}</text>\
             <text transform=\"rotate(-90)\" x={halfway} y=-52 text-anchor=middle>{up}</text></g>"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_distinct() {
        let ticks = |axis: Axis, ends: [f64; 2]| {
            axis.fit(ends.into_iter(), 0.0).ticks(6.0).into_iter().map(|tick| tick.1).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(ticks(Axis::linear(""), [-0.1, 0.35]), "-0.1 0 0.1 0.2 0.3");
        assert_eq!(ticks(Axis::linear(""), [20_000_100.0, 20_000_900.0]), "20.0002M 20.0004M 20.0006M 20.0008M");
        assert_eq!(ticks(Axis::log(""), [1e-5, 0.3]), "1e-5 1e-4 0.001 0.01 0.1");
        assert_eq!(ticks(Axis::log(""), [900.0, 30_000.0]), "1000 2000 5000 10k 20k");
        assert_eq!([0.123456, 1234.56, 1.5e-7, 2.5e9].map(number), ["0.1235", "1235", "1.5e-7", "2.5G"]);
    }
}
