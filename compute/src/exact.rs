use serde::{Deserialize, Serialize};

/// A sum of floats with no rounding until the end, and so the same in any order.
///
/// It is Shewchuk's expansion: parts that do not overlap, smallest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ExactSum {
    parts: Vec<f64>,
}

/// The rounded sum, and what the rounding lost.
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

impl ExactSum {
    /// Adds a number.
    pub fn add(&mut self, mut value: f64) {
        self.parts.retain_mut(|part| {
            (value, *part) = two_sum(value, *part);
            *part != 0.0 && value.is_finite()
        });
        self.parts.push(value);
    }

    /// Adds another sum.
    pub fn merge(&mut self, other: &Self) {
        other.parts.iter().for_each(|&part| self.add(part));
    }

    /// The float that is nearest to the sum.
    pub fn value(&self) -> f64 {
        let mut parts = self.parts.iter().rev().copied();
        let mut sum = parts.next().unwrap_or(0.0);
        while let Some(part) = parts.next() {
            let lost;
            (sum, lost) = two_sum(sum, part);
            if lost != 0.0 {
                // A loss of exactly half a unit was a tie, unless the parts below tip it.
                let tipped = parts.next().is_some_and(|below| (below < 0.0) == (lost < 0.0));
                return if tipped && (sum + 2.0 * lost) - sum == 2.0 * lost { sum + 2.0 * lost } else { sum };
            }
        }
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equals_integer_arithmetic_in_any_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut values: Vec<i128> = (0..12).map(|_| i128::from(random.i8(-3..4)) << random.u32(..110)).collect();
            let expected = values.iter().sum::<i128>() as f64;
            random.shuffle(&mut values);
            let (mut sum, mut other) = (ExactSum::default(), ExactSum::default());
            values[..5].iter().for_each(|&value| sum.add(value as f64));
            values[5..].iter().for_each(|&value| other.add(value as f64));
            sum.merge(&other);
            assert_eq!(sum.value(), expected, "{values:?}");
        }
    }
}
