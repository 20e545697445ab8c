//! Colours for labels and for values, and their legends.

use super::escape;

pub type Rgb = [u8; 3];

pub const GREY: Rgb = [200, 203, 207];

pub fn css([red, green, blue]: Rgb) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// The colour of label number `index`. After the first ten, hues step by the golden angle.
pub fn of_label(index: usize) -> Rgb {
    const FIRST: [u32; 10] =
        [0x1f6fb4, 0xee7a1a, 0x2c9a48, 0xd13434, 0x8a5fbf, 0x8c5a44, 0xe377c2, 0x17b3c4, 0xb3b022, 0x55606e];
    if let Some([_, colour @ ..]) = FIRST.get(index).map(|colour| colour.to_be_bytes()) {
        return colour;
    }
    let (hue, (middle, reach)) = (index as f64 * 2.39996, [(185.0, 68.0), (85.0, 80.0), (140.0, 110.0)][index % 3]);
    [0.0, 1.0, 2.0].map(|third: f64| (middle + reach * (hue + third * std::f64::consts::TAU / 3.0).cos()) as u8)
}

/// From dark violet through teal to yellow, rising evenly in lightness.
const RAMP: [Rgb; 6] = [[68, 1, 84], [65, 68, 135], [42, 120, 142], [34, 168, 132], [122, 209, 81], [253, 231, 37]];

/// The colour of a value that lies this `share` of the way up its range.
pub fn of_share(share: f64) -> Rgb {
    let at = share.clamp(0.0, 1.0) * (RAMP.len() - 1) as f64;
    let below = (at as usize).min(RAMP.len() - 2);
    let mix = |low: u8, high: u8| f64::from(low) + (f64::from(high) - f64::from(low)) * (at - below as f64);
    std::array::from_fn(|part| mix(RAMP[below][part], RAMP[below + 1][part]).round() as u8)
}

/// One entry of a legend.
pub fn key(colour: Rgb, name: &str) -> String {
    format!("<span><i style=\"background:{}\"></i>{}</span>", css(colour), escape(name))
}

/// The entry that explains [`of_share`].
pub fn ramp_key(name: &str, [low, high]: [&str; 2]) -> String {
    let stops = RAMP.map(css).join(",");
    let [name, low, high] = [name, low, high].map(escape);
    format!(
        "<span>{name}</span><span>{low}<i class=ramp style=\"background:linear-gradient(90deg,{stops})\"></i>{high}</span>"
    )
}

pub fn legend(keys: &str) -> String {
    format!("<div class=legend>{keys}</div>")
}
