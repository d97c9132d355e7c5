//! How much some keys that are gone had been used, in two bytes each. It may forget a key or take
//! one for another, which costs only accuracy.

const WAYS: usize = 4;
/// There are between one fewer and one more than this.
const GHOSTS_PER_KEY: usize = 2;
/// Levels and ticks are kept in units of this many.
const GRAIN: i32 = 32;
/// A ghost's level must fit a byte. One that falls below the range comes round as a high one, but
/// is replaced long before.
const LOWEST: i32 = -192;
const HIGHEST: i32 = LOWEST + 255;
const LOWEST_ADDED: i32 = LOWEST / 3;

/// A fingerprint, which is zero in an empty place, and the sum of a level and the time, which stays
/// the same as the one falls and the other rises. A large table of plain zeros is made without a pause.
type Ghost = [u8; 2];

fn level_at([_, sum]: Ghost, tick: u32) -> i32 {
    i32::from(sum.wrapping_sub(grains(tick))) + LOWEST
}

fn grains(tick: u32) -> u8 {
    (tick / GRAIN as u32) as u8
}

#[derive(Default)]
pub struct Ghosts(Vec<[Ghost; WAYS]>);

impl Ghosts {
    /// Forgets everything if the size has to change.
    pub fn fit(&mut self, keys: usize) {
        self.trim(keys);
        if self.0.len() < keys * (GHOSTS_PER_KEY - 1) / WAYS {
            self.0 = vec![[[0; 2]; WAYS]; keys * GHOSTS_PER_KEY / WAYS];
        }
    }

    /// Frees a table that is too large for `keys`.
    pub fn trim(&mut self, keys: usize) {
        if self.0.len() * WAYS > keys * (GHOSTS_PER_KEY + 1) {
            self.0 = Vec::new();
        }
    }

    /// Uses bits of the hash that do not choose the stripe.
    fn home(&mut self, id: u64) -> Option<(&mut [Ghost; WAYS], u8)> {
        let index = (u64::from(id as u32) * self.0.len() as u64) >> u32::BITS;
        let fingerprint = ((id >> u32::BITS) as u8).max(1);
        Some((self.0.get_mut(index as usize)?, fingerprint))
    }

    /// Takes the place of a ghost that looks the same, an empty one, or that of the least used.
    pub fn add(&mut self, id: u64, level: i32, tick: u32) {
        let Some((ghosts, fingerprint)) = self.home(id) else {
            return;
        };
        let level = (level + GRAIN / 2).div_euclid(GRAIN);
        let sum = grains(tick).wrapping_add((level.clamp(LOWEST_ADDED, HIGHEST) - LOWEST) as u8);
        let worth = |ghost: &&mut Ghost| {
            (
                ghost[0] != fingerprint,
                ghost[0] != 0,
                level_at(**ghost, tick),
            )
        };
        if let Some(least) = ghosts.iter_mut().min_by_key(worth) {
            *least = [fingerprint, sum];
        }
    }

    /// The key's level, which has fallen by one for each tick.
    pub fn take(&mut self, id: u64, tick: u32) -> Option<i32> {
        let (ghosts, fingerprint) = self.home(id)?;
        let ghost = (ghosts.iter_mut()).find(|ghost| ghost[0] == fingerprint)?;
        Some(level_at(std::mem::take(ghost), tick) * GRAIN)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_used_are_remembered_once_with_their_fallen_levels() {
        let (mut ghosts, then) = (Ghosts::default(), u32::MAX - 63);
        let id = |fingerprint: u64| fingerprint << u32::BITS;
        ghosts.fit(100);
        for (fingerprint, level) in [(1, 640), (2, -320), (3, 4000), (4, 0), (5, 64)] {
            ghosts.add(id(fingerprint), level, then);
        }
        let levels = [1, 2, 3, 4, 5, 1].map(|it| ghosts.take(id(it), then.wrapping_add(128)));
        let highest = Some(HIGHEST * GRAIN - 128);
        assert_eq!(
            levels,
            [Some(512), None, highest, Some(-128), Some(-64), None]
        );
    }
}
