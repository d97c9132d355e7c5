//! Points on the Earth as sorted-set scores, and the score ranges that cover an area.
//!
//! A score interleaves the 26 bits of a point's column with the 26 bits of its row, on a grid that
//! ends where the Mercator projection does. Every cell of a coarser grid is therefore one range of
//! scores. The constants and the order of cells are Redis's: clients see both in replies.

use std::ops::Range;

const FINEST: u32 = 26;
const LONGITUDE_LIMIT: f64 = 180.0;
const LATITUDE_LIMIT: f64 = 85.051_128_78;
const EARTH_RADIUS_METRES: f64 = 6_372_797.560_856;
const HALF_EQUATOR_METRES: f64 = 20_037_726.37;

/// A position in degrees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub longitude: f64,
    pub latitude: f64,
}

impl Point {
    /// `None` outside the grid.
    pub fn new(longitude: f64, latitude: f64) -> Option<Self> {
        let inside = longitude.abs() <= LONGITUDE_LIMIT && latitude.abs() <= LATITUDE_LIMIT;
        inside.then_some(Self {
            longitude,
            latitude,
        })
    }

    /// The middle of the cell that a score names.
    pub fn from_score(score: f64) -> Self {
        let bits = score as u64;
        let middle = |index, limit: f64| {
            let span = span(index, limit, FINEST);
            ((span.start + span.end) / 2.0).clamp(-limit, limit)
        };
        Self {
            longitude: middle(gather(bits >> 1), LONGITUDE_LIMIT),
            latitude: middle(gather(bits), LATITUDE_LIMIT),
        }
    }

    pub fn score(self) -> f64 {
        Cell::around(self, FINEST).bits() as f64
    }

    /// The standard geohash, whose grid reaches the poles. A score has bits for ten characters.
    pub fn geohash(self) -> [u8; 11] {
        const ALPHABET: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
        let mut cell = Cell::around(self, FINEST);
        cell.row = index(self.latitude, 90.0, FINEST);
        let bits = cell.bits();
        std::array::from_fn(|place| match place {
            10 => b'0',
            _ => ALPHABET[(bits >> (47 - 5 * place)) as usize % 32],
        })
    }

    /// The great-circle distance in metres, by the haversine formula.
    pub fn distance(self, other: Self) -> f64 {
        let half_sine = |a: f64, b: f64| ((b.to_radians() - a.to_radians()) / 2.0).sin();
        let across = half_sine(self.longitude, other.longitude);
        if across == 0.0 {
            return self.north_south_distance(other);
        }
        let along = half_sine(self.latitude, other.latitude);
        let cosines = self.latitude.to_radians().cos() * other.latitude.to_radians().cos();
        let haversine = along * along + cosines * across * across;
        2.0 * EARTH_RADIUS_METRES * haversine.sqrt().min(1.0).asin()
    }

    fn north_south_distance(self, other: Self) -> f64 {
        EARTH_RADIUS_METRES * (other.latitude.to_radians() - self.latitude.to_radians()).abs()
    }
}

/// Which of the 2^`level` equal parts of -`limit` to `limit` holds `degrees`.
fn index(degrees: f64, limit: f64, level: u32) -> u32 {
    ((degrees + limit) / (2.0 * limit) * f64::from(1u32 << level)) as u32
}

fn span(index: u32, limit: f64, level: u32) -> Range<f64> {
    let edge = |index: f64| index / f64::from(1u32 << level) * (2.0 * limit) - limit;
    edge(index.into())..edge(f64::from(index) + 1.0)
}

/// Entry `n` keeps alternate groups of 2^`n` bits.
const GROUPS: [u64; 6] = [
    0x5555_5555_5555_5555,
    0x3333_3333_3333_3333,
    0x0f0f_0f0f_0f0f_0f0f,
    0x00ff_00ff_00ff_00ff,
    0x0000_ffff_0000_ffff,
    0x0000_0000_ffff_ffff,
];

/// Moves bit `n` to bit `2n`.
fn scatter(index: u32) -> u64 {
    let step = |bits: u64, n: usize| (bits | bits << (1 << n)) & GROUPS[n];
    (0..5).rev().fold(index.into(), step)
}

/// Moves bit `2n` to bit `n`.
fn gather(bits: u64) -> u32 {
    let step = |bits: u64, n: usize| (bits | bits >> (1 << n)) & GROUPS[n + 1];
    (0..5).fold(bits & GROUPS[0], step) as u32
}

#[derive(Clone, Copy)]
struct Cell {
    column: u32,
    row: u32,
    level: u32,
}

impl Cell {
    fn around(point: Point, level: u32) -> Self {
        Self {
            column: index(point.longitude, LONGITUDE_LIMIT, level),
            row: index(point.latitude, LATITUDE_LIMIT, level),
            level,
        }
    }

    fn bits(self) -> u64 {
        scatter(self.column) << 1 | scatter(self.row)
    }

    /// A neighbour. The grid wraps at its edges.
    fn moved(self, east: i32, north: i32) -> Self {
        let step = |index: u32, by| match by {
            0 => index,
            _ => index.wrapping_add_signed(by) % (1 << self.level),
        };
        Self {
            column: step(self.column, east),
            row: step(self.row, north),
            level: self.level,
        }
    }

    fn longitudes(self) -> Range<f64> {
        span(self.column, LONGITUDE_LIMIT, self.level)
    }

    fn latitudes(self) -> Range<f64> {
        span(self.row, LATITUDE_LIMIT, self.level)
    }

    fn scores(self) -> Range<f64> {
        let score = |bits: u64| (bits << (2 * (FINEST - self.level))) as f64;
        score(self.bits())..score(self.bits() + 1)
    }
}

/// Sizes are in metres.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Circle { radius: f64 },
    Box { width: f64, height: f64 },
}

#[derive(Clone, Copy, Debug)]
pub struct Area {
    pub centre: Point,
    pub shape: Shape,
}

impl Area {
    /// How far a point is from the centre, if it is inside.
    pub fn distance_inside(&self, point: Point) -> Option<f64> {
        match self.shape {
            Shape::Circle { radius } => {
                Some(self.centre.distance(point)).filter(|distance| *distance <= radius)
            }
            Shape::Box { width, height } => {
                let abreast = Point {
                    longitude: self.centre.longitude,
                    latitude: point.latitude,
                };
                let inside = self.centre.north_south_distance(point) <= height / 2.0
                    && point.distance(abreast) <= width / 2.0;
                inside.then(|| self.centre.distance(point))
            }
        }
    }

    /// Up to nine disjoint ranges of scores that hold every point inside.
    pub fn score_ranges(&self) -> Vec<Range<f64>> {
        #[rustfmt::skip]
        const MOVES: [(i32, i32); 9] =
            [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)];
        let (longitudes, latitudes) = self.bounds();
        let mut middle = Cell::around(self.centre, self.level());
        let neighbours_fall_short = middle.moved(0, 1).latitudes().end < latitudes.end
            || middle.moved(0, -1).latitudes().start > latitudes.start
            || middle.moved(1, 0).longitudes().end < longitudes.end
            || middle.moved(-1, 0).longitudes().start > longitudes.start;
        if neighbours_fall_short && middle.level > 1 {
            middle = Cell::around(self.centre, middle.level - 1);
        }
        let spills = |direction, cell: Range<f64>, area: &Range<f64>| match direction {
            _ if middle.level == 1 => true,
            1 => area.end >= cell.end,
            -1 => area.start <= cell.start,
            _ => true,
        };
        let mut ranges = Vec::with_capacity(MOVES.len());
        for (east, north) in MOVES {
            let scores = middle.moved(east, north).scores();
            if spills(east, middle.longitudes(), &longitudes)
                && spills(north, middle.latitudes(), &latitudes)
                && !ranges.contains(&scores)
            {
                ranges.push(scores);
            }
        }
        ranges
    }

    /// The finest grid whose cells are about as large as the area. Cells narrow towards the poles.
    fn level(&self) -> u32 {
        let reach = match self.shape {
            Shape::Circle { radius } => radius,
            Shape::Box { width, height } => (width / 2.0).hypot(height / 2.0),
        };
        let fits = |halvings: &i32| reach * 2f64.powi(*halvings) < HALF_EQUATOR_METRES;
        let halvings = (0..32).take_while(fits).count() as u32;
        let latitude = self.centre.latitude.abs();
        let coarser = 1 + u32::from(latitude > 66.0) + u32::from(latitude > 80.0);
        halvings.saturating_sub(coarser).clamp(1, FINEST)
    }

    /// The longitudes and latitudes of a box around the area, as wide as its poleward edge needs.
    fn bounds(&self) -> (Range<f64>, Range<f64>) {
        let (across, along) = match self.shape {
            Shape::Circle { radius } => (radius, radius),
            Shape::Box { width, height } => (width / 2.0, height / 2.0),
        };
        let along = (along / EARTH_RADIUS_METRES).to_degrees();
        let poleward = (self.centre.latitude.abs() + along).min(90.0).to_radians();
        let across = (across / EARTH_RADIUS_METRES / poleward.cos()).to_degrees();
        (
            self.centre.longitude - across..self.centre.longitude + across,
            self.centre.latitude - along..self.centre.latitude + along,
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn point() -> impl Strategy<Value = Point> {
        (-180.0..180.0, -85.0..85.0).prop_map(|(x, y)| Point::new(x, y).unwrap())
    }

    proptest! {
        #[test]
        fn a_score_keeps_a_point_to_half_a_metre(point in point()) {
            let stored = Point::from_score(point.score());
            prop_assert!(stored.distance(point) < 0.5);
            prop_assert_eq!(stored.score(), point.score());
        }

        #[test]
        fn a_point_inside_an_area_is_in_exactly_one_range(
            centre in point(), magnitude in 1.0..6.0f64, round: bool, seed: u64,
        ) {
            let size = 10f64.powf(magnitude);
            let shape = match round {
                true => Shape::Circle { radius: size / 2.0 },
                false => Shape::Box { width: size, height: size / 3.0 },
            };
            let area = Area { centre, shape };
            let ranges = area.score_ranges();
            let mut random = fastrand::Rng::with_seed(seed);
            let mut drift = || (random.f64() - 0.5) * size / 100_000.0;
            for _ in 0..50 {
                let east = centre.longitude + drift() / centre.latitude.to_radians().cos();
                let longitude = (east + 540.0) % 360.0 - 180.0;
                let nearby = Point::new(longitude, centre.latitude + drift());
                let score = nearby.unwrap_or(centre).score();
                if area.distance_inside(Point::from_score(score)).is_some() {
                    let holding = ranges.iter().filter(|range| range.contains(&score));
                    prop_assert_eq!(holding.count(), 1);
                }
            }
        }
    }
}
