//! A short way to declare the protobuf messages of a format.

/// A text that need not be UTF-8.
pub(crate) type Bytes = Vec<u8>;

/// Declares protobuf messages. Each field is preceded by the arguments of its `prost` attribute.
macro_rules! messages {
    ($($name:ident { $($attribute:tt $field:ident: $type:ident $(<$inner:ident>)?,)* })*) => {$(
        #[derive(Clone, prost::Message)]
        pub(super) struct $name { $(#[prost $attribute] pub(super) $field: $type $(<$inner>)?,)* }
    )*};
}
pub(crate) use messages;
