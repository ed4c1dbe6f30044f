//! The sizes to which images are scaled. They round as transformers does, since one more row
//! would move all the others.

use serde::{Deserialize, Serialize};

/// The prefix cache needs this many to tell images apart.
pub(super) const MIN_RUN_ROWS: u32 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub width: u32,
    pub height: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sizing {
    /// The long side becomes `longest` pixels. Square tiles follow, and then the whole as one more.
    Tiles { tile: u32, longest: u32 },
    /// An image keeps its size, unless that gives fewer or more rows than these.
    Within { least: u32, most: u32 },
    /// An image is scaled to give as many rows as fit in these.
    Fill { rows: u32 },
}

impl Size {
    pub fn square(side: u32) -> Self {
        Self { width: side, height: side }
    }

    pub fn area(self) -> usize {
        self.width as usize * self.height as usize
    }

    pub fn times(self, factor: u32) -> Self {
        Self { width: self.width * factor, height: self.height * factor }
    }

    /// The row and column of each, in reading order.
    pub fn cells(self) -> impl Iterator<Item = (u32, u32)> + Clone {
        (0..self.height).flat_map(move |row| (0..self.width).map(move |column| (row, column)))
    }

    fn map(self, side: impl Fn(f64) -> f64) -> Self {
        let [width, height] = [self.width, self.height].map(|it| (side(it.into()) as u32).max(1));
        Self { width, height }
    }

    /// The same shape with this long side. `round` adjusts the short one.
    fn with_long_side(self, long: u32, round: impl Fn(u32) -> u32) -> Self {
        let aspect = f64::from(self.width.max(1)) / f64::from(self.height.max(1));
        let short = |exact: f64| round(exact as u32).max(1);
        match self.width >= self.height {
            true => Self { width: long, height: short(f64::from(long) / aspect) },
            false => Self { width: short(f64::from(long) * aspect), height: long },
        }
    }

    /// Changes the long side of a grid, so that it has enough rows and at most `most`.
    fn bounded(self, most: u32) -> Self {
        let bound =
            |long: u32, short: u32| long.min(most / short).max(MIN_RUN_ROWS.div_ceil(short));
        match self.width >= self.height {
            true => Self { width: bound(self.width, self.height), ..self },
            false => Self { height: bound(self.height, self.width), ..self },
        }
    }
}

impl Sizing {
    /// The two sizes through which an image goes before it is cut into tiles.
    pub(crate) fn before_tiling(image: Size, tile: u32, longest: u32) -> [Size; 2] {
        let scaled = image.with_long_side(longest, |short| short.next_multiple_of(2));
        let whole_tiles = |side: u32| side.max(1).next_multiple_of(tile);
        [scaled, scaled.with_long_side(whole_tiles(longest), whole_tiles)]
    }

    pub(super) fn tiles(self, image: Size) -> Size {
        let Self::Tiles { tile, longest } = self else { return Size::default() };
        let [_, size] = Self::before_tiling(image, tile, longest);
        let tiles = Size { width: size.width / tile, height: size.height / tile };
        if tiles.area() > 1 { tiles } else { Size::default() }
    }

    pub(super) fn run_grid(self, image: Size, cell: u32) -> Size {
        let (side, pixels) = (f64::from(cell), image.area().max(1) as f64);
        let pixels_of = |rows: u32| f64::from(rows) * side * side;
        match self {
            Self::Tiles { tile, .. } => Size::square(tile / cell),
            Self::Within { least, most } => {
                let cells = |it: f64| (it / side).round_ties_even();
                let rows = cells(image.width.into()) * cells(image.height.into());
                let grid = if rows > most.into() {
                    image.map(|it| it / (pixels / pixels_of(most)).sqrt() / side)
                } else if rows < least.into() {
                    image.map(|it| (it * (pixels_of(least) / pixels).sqrt() / side).ceil())
                } else {
                    image.map(cells)
                };
                grid.bounded(most)
            }
            Self::Fill { rows } => {
                image.map(|it| (pixels_of(rows) / pixels).sqrt() * it / side).bounded(rows)
            }
        }
    }
}
