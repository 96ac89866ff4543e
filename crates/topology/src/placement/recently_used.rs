//! A small cache.

/// The most entries that are kept. Each is about as large as a flavor has nodes.
const CAPACITY: usize = 48;

/// The entries that were used last, the latest first.
pub(super) struct RecentlyUsed<T>(Vec<T>);

impl<T> Default for RecentlyUsed<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> RecentlyUsed<T> {
    pub(super) fn find_or_make(&mut self, is_wanted: impl Fn(&T) -> bool, make: impl FnOnce() -> T) -> &mut T {
        match self.0.iter().position(is_wanted) {
            Some(index) => self.0[..=index].rotate_right(1),
            None => {
                self.0.truncate(CAPACITY - 1);
                self.0.insert(0, make());
            }
        }
        &mut self.0[0]
    }
}
