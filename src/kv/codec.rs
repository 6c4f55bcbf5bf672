//! Declares stored protobuf messages whose fields are ids, times and enums.
//!
//! prost's derive accepts only primitive field types, so [`message!`] maps typed fields onto
//! prost's encoders. The bytes are ordinary protobuf. A field is written `name: Type = TAG`,
//! followed by `as Encoding` unless the encoding is [`Plain`].

use std::{collections::BTreeMap, ops::Deref, sync::Arc, time::Duration};

use prost::{
    DecodeError, Message,
    bytes::{Buf, BufMut},
    encoding::{self, DecodeContext, WireType},
};

use super::Id;

/// Scalars as varints, strings, bytes, `Vec<Id>` as packed `fixed64`, and maps of scalars.
pub enum Plain {}
pub enum Fixed64 {}
/// protobuf's `sint32`.
pub enum Zigzag {}
/// A prost enumeration. An unknown value decodes as the default.
pub enum Enum {}
/// A newtype of `Vec<u8>`.
pub enum Bytes {}
/// A message that is always written.
pub enum Nested {}
/// `Option<Box<M>>`.
pub enum OptionalNested {}
/// `Vec<M>`.
pub enum RepeatedNested {}

/// A value that is one integer on the wire.
pub trait Scalar: Copy + Default + PartialEq {
    fn to_wire(self) -> u64;
    fn from_wire(value: u64) -> Self;
}

/// Encodes fields of type `T`.
pub trait Codec<T> {
    fn encode(value: &T, tag: u32, buffer: &mut impl BufMut);
    fn encoded_len(value: &T, tag: u32) -> usize;
    fn merge(
        value: &mut T,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError>;
}

macro_rules! message {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {$(
            $(#[$field_attribute:meta])*
            $field_visibility:vis $field:ident: $type:ty = $tag:literal $(as $encoding:ident)?,
        )*}
    )*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Debug, Default, PartialEq)]
        $visibility struct $name {
            $($(#[$field_attribute])* $field_visibility $field: $type,)*
        }

        impl ::prost::Message for $name {
            fn encode_raw(&self, buffer: &mut impl ::prost::bytes::BufMut) {
                use $crate::kv::codec::Codec;
                $(<$crate::kv::message!(@codec $($encoding)?) as Codec<$type>>::encode(
                    &self.$field, $tag, buffer,
                );)*
            }

            fn encoded_len(&self) -> usize {
                use $crate::kv::codec::Codec;
                0 $(+ <$crate::kv::message!(@codec $($encoding)?) as Codec<$type>>::encoded_len(
                    &self.$field, $tag,
                ))*
            }

            fn merge_field(
                &mut self,
                tag: u32,
                wire_type: ::prost::encoding::WireType,
                buffer: &mut impl ::prost::bytes::Buf,
                context: ::prost::encoding::DecodeContext,
            ) -> Result<(), ::prost::DecodeError> {
                use $crate::kv::codec::Codec;
                match tag {
                    $($tag => <$crate::kv::message!(@codec $($encoding)?) as Codec<$type>>::merge(
                        &mut self.$field, wire_type, buffer, context,
                    ),)*
                    _ => ::prost::encoding::skip_field(wire_type, tag, buffer, context),
                }
            }

            fn clear(&mut self) {
                *self = Self::default();
            }
        }
    )*};
    (@codec) => { $crate::kv::codec::Plain };
    (@codec $encoding:ident) => { $crate::kv::codec::$encoding };
}
pub(crate) use message;

macro_rules! impl_scalar_for_integers {
    ($($type:ty),*) => {$(
        impl Scalar for $type {
            fn to_wire(self) -> u64 {
                self as u64
            }

            fn from_wire(value: u64) -> Self {
                value as Self
            }
        }
    )*};
}
impl_scalar_for_integers!(i32, i64, u32, u64);

impl Scalar for bool {
    fn to_wire(self) -> u64 {
        self.into()
    }

    fn from_wire(value: u64) -> Self {
        value != 0
    }
}

impl Scalar for Id {
    fn to_wire(self) -> u64 {
        self.get()
    }

    fn from_wire(value: u64) -> Self {
        Self::new(value).unwrap_or_default()
    }
}

impl Scalar for Duration {
    fn to_wire(self) -> u64 {
        self.as_micros().try_into().unwrap_or(u64::MAX)
    }

    fn from_wire(value: u64) -> Self {
        Self::from_micros(value)
    }
}

/// Zero on the wire is `None`, so `T` must never be zero.
impl<T: Scalar> Scalar for Option<T> {
    fn to_wire(self) -> u64 {
        self.map_or(0, T::to_wire)
    }

    fn from_wire(value: u64) -> Self {
        (value != 0).then(|| T::from_wire(value))
    }
}

/// Implements [`Codec`] with a module of `prost::encoding`, for a type that converts to and from
/// that module's type. The default value is omitted.
macro_rules! impl_converting_codec {
    ($([$($generics:tt)*] $encoding:ty, $type:ty, $module:ident, $to_wire:expr, $from_wire:expr;)*) => {$(
        impl<$($generics)*> Codec<$type> for $encoding {
            #[inline]
            fn encode(value: &$type, tag: u32, buffer: &mut impl BufMut) {
                if *value != <$type>::default() {
                    encoding::$module::encode(tag, &$to_wire(*value), buffer);
                }
            }

            #[inline]
            fn encoded_len(value: &$type, tag: u32) -> usize {
                if *value == <$type>::default() {
                    return 0;
                }
                encoding::$module::encoded_len(tag, &$to_wire(*value))
            }

            fn merge(
                value: &mut $type,
                wire_type: WireType,
                buffer: &mut impl Buf,
                context: DecodeContext,
            ) -> Result<(), DecodeError> {
                let mut wire_value = 0;
                encoding::$module::merge(wire_type, &mut wire_value, buffer, context)?;
                *value = $from_wire(wire_value);
                Ok(())
            }
        }
    )*};
}

impl_converting_codec! {
    [T: Scalar] Plain, T, uint64, T::to_wire, T::from_wire;
    [T: Scalar] Fixed64, T, fixed64, T::to_wire, T::from_wire;
    [] Zigzag, i32, sint32, i32::from, i32::from;
    [E: Copy + Default + PartialEq + Into<i32> + TryFrom<i32>] Enum, E, int32, E::into, decode_enum;
}

fn decode_enum<E: TryFrom<i32> + Default>(number: i32) -> E {
    E::try_from(number).unwrap_or_default()
}

/// Implements [`Codec`] with functions of `prost::encoding` that take the collection as it is. An
/// empty collection is omitted.
macro_rules! impl_collection_codec {
    ($([$($generics:tt)*] $encoding:ty, $type:ty, $module:ident::{$encode:ident, $len:ident, $merge:ident};)*) => {$(
        impl<$($generics)*> Codec<$type> for $encoding {
            #[inline]
            fn encode(value: &$type, tag: u32, buffer: &mut impl BufMut) {
                if !value.is_empty() {
                    encoding::$module::$encode(tag, value, buffer);
                }
            }

            #[inline]
            fn encoded_len(value: &$type, tag: u32) -> usize {
                if value.is_empty() { 0 } else { encoding::$module::$len(tag, value) }
            }

            fn merge(
                value: &mut $type,
                wire_type: WireType,
                buffer: &mut impl Buf,
                context: DecodeContext,
            ) -> Result<(), DecodeError> {
                encoding::$module::$merge(wire_type, value, buffer, context)
            }
        }
    )*};
}

impl_collection_codec! {
    [] Plain, String, string::{encode, encoded_len, merge};
    [] Plain, Vec<u8>, bytes::{encode, encoded_len, merge};
    [] Plain, Vec<String>, string::{encode_repeated, encoded_len_repeated, merge_repeated};
    [] Plain, Vec<Vec<u8>>, bytes::{encode_repeated, encoded_len_repeated, merge_repeated};
    [M: Message + Default] RepeatedNested, Vec<M>,
        message::{encode_repeated, encoded_len_repeated, merge_repeated};
}

impl Codec<Arc<str>> for Plain {
    fn encode(text: &Arc<str>, tag: u32, buffer: &mut impl BufMut) {
        if !text.is_empty() {
            encoding::encode_key(tag, WireType::LengthDelimited, buffer);
            encoding::encode_varint(text.len() as u64, buffer);
            buffer.put_slice(text.as_bytes());
        }
    }

    fn encoded_len(text: &Arc<str>, tag: u32) -> usize {
        compute_delimited_len(text.len(), tag)
    }

    fn merge(
        text: &mut Arc<str>,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let mut decoded = String::new();
        encoding::string::merge(wire_type, &mut decoded, buffer, context)?;
        *text = decoded.into();
        Ok(())
    }
}

/// Returns the size of a length-delimited field, which is omitted if it is empty.
fn compute_delimited_len(size_bytes: usize, tag: u32) -> usize {
    match size_bytes {
        0 => 0,
        _ => encoding::key_len(tag) + prost::length_delimiter_len(size_bytes) + size_bytes,
    }
}

impl Codec<Vec<Id>> for Plain {
    fn encode(ids: &Vec<Id>, tag: u32, buffer: &mut impl BufMut) {
        if ids.is_empty() {
            return;
        }
        encoding::encode_key(tag, WireType::LengthDelimited, buffer);
        encoding::encode_varint(size_of_val(&ids[..]) as u64, buffer);
        for id in ids {
            buffer.put_u64_le(id.get());
        }
    }

    fn encoded_len(ids: &Vec<Id>, tag: u32) -> usize {
        compute_delimited_len(size_of_val(&ids[..]), tag)
    }

    fn merge(
        ids: &mut Vec<Id>,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let mut values = Vec::new();
        encoding::fixed64::merge_repeated(wire_type, &mut values, buffer, context)?;
        ids.extend(values.into_iter().map(Id::from_wire));
        Ok(())
    }
}

impl<V: Scalar> Codec<BTreeMap<u32, V>> for Plain {
    fn encode(map: &BTreeMap<u32, V>, tag: u32, buffer: &mut impl BufMut) {
        encoding::btree_map::encode(
            encoding::uint32::encode,
            encoding::uint32::encoded_len,
            |tag, value, buffer| <Self as Codec<V>>::encode(value, tag, buffer),
            |tag, value| <Self as Codec<V>>::encoded_len(value, tag),
            tag,
            map,
            buffer,
        );
    }

    fn encoded_len(map: &BTreeMap<u32, V>, tag: u32) -> usize {
        encoding::btree_map::encoded_len(
            encoding::uint32::encoded_len,
            |tag, value| <Self as Codec<V>>::encoded_len(value, tag),
            tag,
            map,
        )
    }

    fn merge(
        map: &mut BTreeMap<u32, V>,
        _: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        encoding::btree_map::merge(
            encoding::uint32::merge,
            |wire_type, value, buffer, context| {
                <Self as Codec<V>>::merge(value, wire_type, buffer, context)
            },
            map,
            buffer,
            context,
        )
    }
}

impl<T: Deref<Target = Vec<u8>> + From<Vec<u8>>> Codec<T> for Bytes {
    fn encode(value: &T, tag: u32, buffer: &mut impl BufMut) {
        Plain::encode(&**value, tag, buffer);
    }

    fn encoded_len(value: &T, tag: u32) -> usize {
        Plain::encoded_len(&**value, tag)
    }

    fn merge(
        value: &mut T,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let mut bytes = Vec::<u8>::new();
        Plain::merge(&mut bytes, wire_type, buffer, context)?;
        *value = bytes.into();
        Ok(())
    }
}

impl<M: Message> Codec<M> for Nested {
    fn encode(value: &M, tag: u32, buffer: &mut impl BufMut) {
        encoding::message::encode(tag, value, buffer);
    }

    fn encoded_len(value: &M, tag: u32) -> usize {
        encoding::message::encoded_len(tag, value)
    }

    fn merge(
        value: &mut M,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        encoding::message::merge(wire_type, value, buffer, context)
    }
}

impl<M: Message + Default> Codec<Option<Box<M>>> for OptionalNested {
    fn encode(value: &Option<Box<M>>, tag: u32, buffer: &mut impl BufMut) {
        if let Some(message) = value {
            Nested::encode(message, tag, buffer);
        }
    }

    fn encoded_len(value: &Option<Box<M>>, tag: u32) -> usize {
        value
            .as_ref()
            .map_or(0, |message| Nested::encoded_len(message, tag))
    }

    fn merge(
        value: &mut Option<Box<M>>,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        Nested::merge(value.get_or_insert_default(), wire_type, buffer, context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    message! {
        struct Typed {
            id: Id = 1,
            parent_id: Option<Id> = 2 as Fixed64,
            attempt: i32 = 3,
            priority: i32 = 4 as Zigzag,
            child_ids: Vec<Id> = 5,
            outputs: BTreeMap<u32, Id> = 6,
            ttl: Duration = 7,
        }
    }

    #[derive(PartialEq, prost::Message)]
    struct Derived {
        #[prost(uint64, tag = 1)]
        id: u64,
        #[prost(fixed64, tag = 2)]
        parent_id: u64,
        #[prost(int32, tag = 3)]
        attempt: i32,
        #[prost(sint32, tag = 4)]
        priority: i32,
        #[prost(fixed64, repeated, tag = 5)]
        child_ids: Vec<u64>,
        #[prost(btree_map = "uint32, uint64", tag = 6)]
        outputs: BTreeMap<u32, u64>,
        #[prost(int64, tag = 7)]
        ttl: i64,
    }

    #[test]
    fn encoding_matches_prost_derive() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let derived = Derived {
                id: random.u64(2..1 << 63),
                parent_id: random.u64(..3),
                attempt: random.i32(..),
                priority: random.i32(-2..2),
                child_ids: (0..random.u8(..20))
                    .map(|_| random.u64(1..1 << 63))
                    .collect(),
                outputs: (0..random.u32(..3))
                    .map(|step| (step, random.u64(2..1 << 63)))
                    .collect(),
                ttl: random.i64(0..),
            };
            let bytes = derived.encode_to_vec();
            let typed = Typed::decode(&bytes[..]).unwrap();
            assert_eq!(typed.parent_id, Id::new(derived.parent_id));
            assert_eq!(typed.encoded_len(), bytes.len());
            assert_eq!(typed.encode_to_vec(), bytes);
        }
    }
}
