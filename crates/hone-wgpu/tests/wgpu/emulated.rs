//! The kernels that AMD's and Intel's GPUs would get, held to the reference on lavapipe. From
//! Mesa 26 on, it multiplies matrices of any shape.

use hone_wgpu::Chip;

use crate::candidates::check_value;
use crate::models::RADEON;
use crate::{adapter, lean, whole};

/// lavapipe has one size, so it is said to have a larger one too.
#[test]
#[ignore = "needs lavapipe"]
fn a_kernel_can_choose_its_subgroups() {
    let size = adapter(lean).chip.smallest_subgroup;
    let choosing = |chip| Chip { subgroup: 2 * size, chooses_subgroups: true, ..whole(lean(chip)) };
    check_value(choosing, "subgroup", size as u32);
}

#[test]
#[ignore = "needs lavapipe from Mesa 26"]
fn thorough_intels_narrow_matrices() {
    for narrow_matrix in [8, 16] {
        check_value(|chip| Chip { matrix: 0, narrow_matrix, ..whole(chip) }, "matrices", 1);
    }
}

/// With its sizes of workgroup and matrix, and its way with wide heads.
#[test]
#[ignore = "needs lavapipe from Mesa 26"]
fn thorough_a_radeons_attention() {
    let Chip { subgroup, matrix, workgroup_bytes, .. } = RADEON;
    let chip = |chip| Chip { subgroup, matrix, workgroup_bytes, ..whole(chip) };
    // Its products would take lavapipe long to compile, and are no different from other chips'.
    check_value(chip, "matrices", 0);
}
