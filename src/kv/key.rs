//! Index keys: byte strings that sort in the order of their parts.

use std::{
    borrow::Borrow,
    hash::{Hash, Hasher},
    ops::{Deref, Range},
};

use smallvec::SmallVec;

use super::{Id, codec::Scalar};

const DIGEST_BYTES: usize = 16;
/// Greater than the first byte of every id.
pub const GROUP_END_BYTE: u8 = 0x80;
/// Greater than every stored key.
const UPPER_BOUND: [u8; 40] = [u8::MAX; 40];

/// Each builder method appends one part.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(SmallVec<u8, 56>);

impl Key {
    pub fn new() -> Self {
        Self::default()
    }

    /// The range of all keys.
    pub fn full_range() -> Range<Key> {
        Self::new().prefix_range()
    }

    #[inline]
    pub fn byte(mut self, byte: u8) -> Self {
        self.0.push(byte);
        self
    }

    #[inline]
    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice_copy(bytes);
        self
    }

    #[inline]
    pub fn number(self, number: u64) -> Self {
        self.bytes(&number.to_be_bytes())
    }

    #[inline]
    pub fn id(self, id: Id) -> Self {
        self.number(id.get())
    }

    #[inline]
    pub fn id_descending(self, id: Id) -> Self {
        self.number(!id.get())
    }

    #[inline]
    pub fn time(self, time: impl Scalar) -> Self {
        self.number(time.to_wire())
    }

    pub fn time_descending(self, time: impl Scalar) -> Self {
        self.number(!time.to_wire())
    }

    #[inline]
    pub fn priority_descending(self, priority: i32) -> Self {
        self.bytes(&(priority as u32 ^ i32::MAX as u32).to_be_bytes())
    }

    /// Appends `text`, terminated by a zero byte.
    #[inline]
    pub fn text(self, text: &str) -> Self {
        self.escaped_text(text).byte(0)
    }

    /// Appends an exact name, or the prefix of all names that match a pattern ending in `*`.
    pub fn pattern(self, pattern: &str) -> Self {
        match pattern.strip_suffix('*') {
            Some(prefix) => self.escaped_text(prefix),
            None => self.text(pattern),
        }
    }

    /// Escapes the bytes 0 and 1, preserving order, so that 0 can terminate the text.
    #[inline]
    fn escaped_text(self, text: &str) -> Self {
        if text.bytes().all(|byte| byte > 1) {
            self.bytes(text.as_bytes())
        } else {
            self.escape_each_byte(text)
        }
    }

    #[cold]
    fn escape_each_byte(mut self, text: &str) -> Self {
        for byte in text.bytes() {
            match byte {
                0 | 1 => self.0.extend_from_slice_copy(&[1, byte + 1]),
                _ => self.0.push(byte),
            }
        }
        self
    }

    /// The range of keys that start with this one.
    pub fn prefix_range(self) -> Range<Key> {
        let mut end = self.clone();
        while end.0.last() == Some(&u8::MAX) {
            end.0.pop();
        }
        match end.0.last_mut() {
            Some(last_byte) => *last_byte += 1,
            None => end.0 = UPPER_BOUND.into(),
        }
        self..end
    }

    /// The range from this key to the end of the index.
    pub fn range_to_end(self) -> Range<Key> {
        self..Self::from(&UPPER_BOUND[..])
    }

    /// The range of keys that start with this one and continue with a time of at most `time`.
    pub fn range_until(self, time: impl Scalar) -> Range<Key> {
        self.clone()..self.number(time.to_wire() + 1)
    }

    /// The range of keys that consist of this one and an id. They form a group.
    pub fn group_range(self) -> Range<Key> {
        self.clone()..self.byte(GROUP_END_BYTE)
    }

    /// This key without its final id.
    pub fn group_prefix(&self) -> &[u8] {
        &self[..self.len().saturating_sub(size_of::<Id>())]
    }

    /// The range from this key to the end of its group.
    pub fn range_to_group_end(self) -> Range<Key> {
        let end = Self::from(self.group_prefix()).byte(GROUP_END_BYTE);
        self..end
    }

    /// The least key that is greater than this one.
    pub fn successor(self) -> Self {
        self.byte(0)
    }

    /// Reads the id that [`Self::id_descending`] wrote at `offset`.
    pub fn read_id_descending(&self, offset: usize) -> Option<Id> {
        Id::new(!u64::from_be_bytes(*self.0.get(offset..)?.first_chunk()?))
    }
}

/// Returns a collision-resistant digest that identifies `parts`.
pub fn compute_digest(parts: &[&[u8]]) -> Vec<u8> {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hasher.finalize().as_bytes()[..DIGEST_BYTES].to_vec()
}

impl Deref for Key {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Borrow<[u8]> for Key {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0[..].hash(state);
    }
}

impl From<&[u8]> for Key {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_keys_sort_as_their_texts() {
        let texts = ["", "\0", "\0\0", "\u{1}", "\u{2}", "a", "a\0", "ab"];
        assert!(
            texts
                .map(|text| Key::new().text(text).byte(u8::MAX))
                .is_sorted()
        );
    }

    #[test]
    fn higher_priority_sorts_first() {
        assert!(
            [i32::MAX, 1, 0, -1, i32::MIN]
                .map(|priority| Key::new().priority_descending(priority))
                .is_sorted()
        );
    }

    #[test]
    fn prefix_range_carries_over_maximal_bytes() {
        let range = Key::new().bytes(&[1, u8::MAX]).prefix_range();
        assert!(range.contains(&Key::new().bytes(&[1, u8::MAX, u8::MAX])));
        assert!(!range.contains(&Key::new().byte(2)));
    }

    #[test]
    fn digest_depends_on_part_boundaries() {
        assert_ne!(
            compute_digest(&[b"ab", b"c"]),
            compute_digest(&[b"a", b"bc"])
        );
    }
}
