//! Choosing an instruction set and a tile at run time.

use std::fmt;
use std::str::FromStr;

/// An instruction set that the kernels are built for. On one architecture, later is faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Portable,
    Avx2,
    AvxVnni,
    Avx512,
    Neon,
}

/// Runs `$kernel` with `$simd` bound to the level's proof. Panics if the level is absent.
macro_rules! at_level {
    ($level:expr, |$simd:ident| $kernel:expr) => {
        $crate::simd::at_level!($level, |$simd| $kernel, unreachable!("levels are checked at load"))
    };
    ($level:expr, |$simd:ident| $kernel:expr, $absent:expr) => {{
        macro_rules! enter {
            ($proof:expr) => {
                match $proof {
                    Some($simd) => $crate::simd::Simd::enter(
                        $simd,
                        #[inline(always)]
                        || $kernel,
                    ),
                    None => $absent,
                }
            };
        }
        match $level {
            $crate::Level::Portable => enter!(Some($crate::simd::scalar::Scalar)),
            #[cfg(target_arch = "x86_64")]
            $crate::Level::Avx2 => enter!($crate::simd::avx2::Avx2::<false>::detect()),
            #[cfg(target_arch = "x86_64")]
            $crate::Level::AvxVnni => enter!($crate::simd::avx2::Avx2::<true>::detect()),
            #[cfg(target_arch = "x86_64")]
            $crate::Level::Avx512 => enter!($crate::simd::avx512::Avx512::detect()),
            #[cfg(target_arch = "aarch64")]
            $crate::Level::Neon => enter!($crate::simd::neon::Neon::detect()),
            _ => $absent,
        }
    }};
}
pub(crate) use at_level;

/// Covers `$count` rows with tiles of at most `$widest`. Runs `$kernel` for each, as a function of
/// its own, with its size as the constant `$T` and its first row as `$first`.
macro_rules! tiles {
    ($simd:ident: $S:ty, $count:expr, $widest:expr, [$($size:literal),*], |$first:ident, $T:ident| $kernel:expr) => {
        let mut $first = 0;
        while $first < $count {
            let room = ($count - $first).min($widest);
            $(if const { $size <= <$S>::MAX_TILE } {
                if room >= $size {
                    const $T: usize = $size;
                    $simd.enter(#[inline(always)] || $kernel);
                    $first += $size;
                    continue;
                }
            })*
        }
    };
}
pub(crate) use tiles;

impl Level {
    pub const ALL: [Self; 5] =
        [Self::Portable, Self::Avx2, Self::AvxVnni, Self::Avx512, Self::Neon];

    /// The levels that this processor has, slowest first.
    pub fn available() -> Vec<Self> {
        Self::ALL.into_iter().filter(|level| level.max_tile() > 0).collect()
    }

    pub fn best() -> Self {
        Self::available().pop().unwrap_or(Self::Portable)
    }

    /// Zero if the processor lacks the level.
    pub(crate) fn max_tile(self) -> usize {
        fn of<S: super::Simd>(_: S) -> usize {
            S::MAX_TILE
        }
        at_level!(self, |simd| of(simd), 0)
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::AvxVnni => "avx-vnni",
            Self::Avx512 => "avx512",
            Self::Neon => "neon",
        })
    }
}

impl FromStr for Level {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let names = Self::ALL.map(|level| level.to_string());
        let found = names.iter().position(|known| known.eq_ignore_ascii_case(name));
        let unknown = || format!("{name:?} is not a CPU level: use {}", names.join(", "));
        found.map(|index| Self::ALL[index]).ok_or_else(unknown)
    }
}
