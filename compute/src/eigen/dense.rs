use crate::math::{add_scaled, dot};

/// Shifted QR settles a value in two or three steps.
const MOST_STEPS: usize = 60;

/// The eigenvalues of a small symmetric matrix, descending, and its orthonormal eigenvectors.
#[inline(always)]
pub fn symmetric_eigen(mut matrix: Vec<Vec<f64>>) -> (Vec<f64>, Vec<Vec<f64>>) {
    let len = matrix.len();
    let scale = matrix.iter().flatten().fold(f64::MIN_POSITIVE, |most, value| most.max(value.abs()));
    matrix.iter_mut().flatten().for_each(|value| *value /= scale);
    let mut vectors: Vec<Vec<f64>> = (0..len).map(|row| (0..len).map(|at| f64::from(at == row)).collect()).collect();
    let mut beside = tridiagonalise(&mut matrix, &mut vectors);
    let mut diagonal: Vec<f64> = (0..len).map(|at| matrix[at][at]).collect();
    for last in (1..len).rev() {
        for _ in 0..MOST_STEPS {
            let first = beside[..last].iter().rposition(|value| value.abs() <= f64::EPSILON).map_or(0, |at| at + 1);
            if first == last {
                break;
            }
            qr_step(&mut diagonal[first..=last], &mut beside[first..last], &mut vectors[first..=last]);
        }
    }
    let mut pairs: Vec<_> = diagonal.into_iter().map(|value| value * scale).zip(vectors).collect();
    pairs.sort_by(|left, right| right.0.total_cmp(&left.0));
    pairs.into_iter().unzip()
}

/// Applies Householder's reflections to the matrix and the vectors, and returns what is left beside the diagonal.
#[inline(always)]
fn tridiagonalise(matrix: &mut [Vec<f64>], vectors: &mut [Vec<f64>]) -> Vec<f64> {
    let mut beside = vec![0.0; matrix.len()];
    for next in 1..matrix.len() {
        let mut normal = matrix[next - 1][next..].to_vec();
        let length = dot(&normal, &normal).sqrt().copysign(normal[0]);
        if length.abs() <= f64::EPSILON * f64::EPSILON {
            continue;
        }
        beside[next - 1] = -length;
        normal[0] += length;
        let factor = 1.0 / (length * normal[0]);
        let (mut image, mut turned) = (vec![0.0; normal.len()], vec![0.0; matrix.len()]);
        for ((row, vector), weight) in matrix[next..].iter().zip(&vectors[next..]).zip(&normal) {
            add_scaled(&mut image, factor * weight, &row[next..]);
            add_scaled(&mut turned, factor * weight, vector);
        }
        let overlap = dot(&image, &normal);
        add_scaled(&mut image, -0.5 * factor * overlap, &normal);
        for (at, (row, vector)) in matrix[next..].iter_mut().zip(&mut vectors[next..]).enumerate() {
            add_scaled(&mut row[next..], -normal[at], &image);
            add_scaled(&mut row[next..], -image[at], &normal);
            add_scaled(vector, -normal[at], &turned);
        }
    }
    beside
}

/// One implicit QR step with Wilkinson's shift, on a tridiagonal block with no zero beside its diagonal.
#[inline(always)]
fn qr_step(diagonal: &mut [f64], beside: &mut [f64], vectors: &mut [Vec<f64>]) {
    let last = beside.len();
    let (half, corner) = (0.5 * (diagonal[last - 1] - diagonal[last]), beside[last - 1] * beside[last - 1]);
    let shift = diagonal[last] - corner / (half + (half * half + corner).sqrt().copysign(half));
    let (mut lead, mut bulge) = (diagonal[0] - shift, beside[0]);
    for at in 0..last {
        let length = (lead * lead + bulge * bulge).sqrt();
        let (cos, sin) = if length > 0.0 { (lead / length, bulge / length) } else { (1.0, 0.0) };
        if at > 0 {
            beside[at - 1] = length;
        }
        let (upper, between, lower) = (diagonal[at], beside[at], diagonal[at + 1]);
        let moved = sin * (sin * (lower - upper) + 2.0 * cos * between);
        (diagonal[at], diagonal[at + 1]) = (upper + moved, lower - moved);
        beside[at] = cos * sin * (lower - upper) + (cos * cos - sin * sin) * between;
        if at + 1 < last {
            (lead, bulge) = (beside[at], sin * beside[at + 1]);
            beside[at + 1] *= cos;
        }
        let (above, below) = vectors.split_at_mut(at + 1);
        for (upper, lower) in above[at].iter_mut().zip(&mut below[0]) {
            (*upper, *lower) = (cos * *upper + sin * *lower, cos * *lower - sin * *upper);
        }
    }
}
