//! What makes a GPU faster, and hone can do without.

/// The architecture of the H100 and H200.
pub const HOPPER: u32 = 90;
/// That of the RTX 50 series. The DGX Spark has the next.
pub const RTX_50: u32 = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    /// `gemm.cu`. Without it, experts go row by row.
    pub gemm: bool,
    /// `integer_gemm.cu`. Without it, `gemm.cu` takes its matmuls.
    pub integer_gemm: bool,
    /// Whether an H100 plans for its own instructions.
    pub wgmma: bool,
    /// `hopper_gemm.cu`. Without it, `integer_gemm.cu` takes its matmuls.
    pub hopper_gemm: bool,
    /// `hopper_attention.cu`. `attention.cu` can take the same blocks, so tables stay valid.
    pub hopper_attention: bool,
    /// `small_gemm.cu`. Without it, all matmuls go row by row.
    pub small_gemm: bool,
    /// `delta_chunks.cu`. Without it, DeltaNet goes row by row.
    pub delta_chunks: bool,
    /// Whether small steps are replayed as CUDA graphs.
    pub graphs: bool,
    /// Whether a kernel may start while the one before it runs, on a GPU that can do that.
    pub overlap: bool,
}

impl Features {
    pub const ALL: Self = Self::each(true);
    pub const NONE: Self = Self::each(false);

    const fn each(is_on: bool) -> Self {
        Self {
            gemm: is_on,
            integer_gemm: is_on,
            wgmma: is_on,
            hopper_gemm: is_on,
            hopper_attention: is_on,
            small_gemm: is_on,
            delta_chunks: is_on,
            graphs: is_on,
            overlap: is_on,
        }
    }

    /// Whether it was in use, and other kernels can take its place.
    pub fn remove_kernel(&mut self, file: &str) -> bool {
        let before = *self;
        match file {
            "gemm.cu" => self.gemm = false,
            "integer_gemm.cu" => self.integer_gemm = false,
            "hopper_gemm.cu" => self.hopper_gemm = false,
            "hopper_attention.cu" => self.hopper_attention = false,
            "small_gemm.cu" => (self.gemm, self.small_gemm) = (false, false),
            "delta_chunks.cu" => self.delta_chunks = false,
            _ => {}
        }
        *self != before
    }
}
