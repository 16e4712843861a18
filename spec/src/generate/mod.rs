//! Test input for other people's parsers: valid frames, frames broken in one named way, and a mutator whose output
//! gets past the ICRC.
//!
//! The features `arbitrary` and `proptest` give [`Sample`] and [`Broken`] the `Arbitrary` trait of those crates.
//!
//! ```
//! use roce_spec::generate::{Flaw, Sample, repair};
//! use roce_spec::wire::FrameView;
//!
//! let sample = Sample::from_entropy(b"any bytes at all");
//! let mut frame = sample.broken(Flaw::Icrc).expect("every frame has an ICRC");
//! assert!(repair(&mut frame));
//! assert!(FrameView::parse(&frame)?.icrc().is_some_and(|icrc| icrc.is_good()));
//! # Ok::<(), roce_spec::wire::ParseError>(())
//! ```

mod flaw;
mod mutate;
mod sample;

pub use flaw::{Broken, Flaw};
pub use mutate::{mutate, repair};
pub use sample::Sample;

/// How many bytes of entropy are enough to decide any frame.
pub const ENTROPY_LEN: usize = 160;

/// Gives a type with `from_entropy` the traits of both crates. Both shrink toward zeros, which is the plainest frame.
macro_rules! generated {
    ($($type:ty),*) => {$(
        #[cfg(feature = "arbitrary")]
        impl<'a> arbitrary::Arbitrary<'a> for $type {
            fn arbitrary(source: &mut arbitrary::Unstructured<'a>) -> arbitrary::Result<Self> {
                source.bytes(source.len().min(ENTROPY_LEN)).map(Self::from_entropy)
            }

            fn size_hint(_depth: usize) -> (usize, Option<usize>) {
                (0, Some(ENTROPY_LEN))
            }
        }

        #[cfg(feature = "proptest")]
        impl proptest::arbitrary::Arbitrary for $type {
            type Parameters = ();
            type Strategy = proptest::strategy::BoxedStrategy<Self>;

            fn arbitrary_with((): ()) -> Self::Strategy {
                use proptest::strategy::Strategy;
                let entropy = proptest::collection::vec(proptest::num::u8::ANY, ENTROPY_LEN);
                entropy.prop_map(|bytes| Self::from_entropy(&bytes)).boxed()
            }
        }
    )*};
}

generated!(Sample, Broken);
