//! What makes a GPU faster, and hone can do without.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    /// `gemm.cu`. Without it, experts go row by row.
    pub gemm: bool,
    /// `small_gemm.cu`. Without it, all products do.
    pub small_gemm: bool,
    /// `delta_chunks.cu`. Without it, DeltaNet does.
    pub delta_chunks: bool,
    /// Whether small steps are replayed as CUDA graphs.
    pub graphs: bool,
    /// Whether a kernel may start while the one before it runs, on a GPU that can do that.
    pub overlap: bool,
}

impl Features {
    pub const ALL: Self =
        Self { gemm: true, small_gemm: true, delta_chunks: true, graphs: true, overlap: true };
    pub const NONE: Self =
        Self { gemm: false, small_gemm: false, delta_chunks: false, graphs: false, overlap: false };

    /// Whether it was in use, and other kernels can take its place.
    pub fn remove_kernel(&mut self, file: &str) -> bool {
        let before = *self;
        match file {
            "gemm.cu" => self.gemm = false,
            "small_gemm.cu" => (self.gemm, self.small_gemm) = (false, false),
            "delta_chunks.cu" => self.delta_chunks = false,
            _ => {}
        }
        *self != before
    }
}
