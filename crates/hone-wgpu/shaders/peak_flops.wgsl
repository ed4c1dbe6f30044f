// Nothing but multiplying, to find how fast the chip can.

struct Parameters { first: u32, rounds: u32, output: u32 }

#if MATRIX
{{ half_tile("operands", MATRIX * MATRIX // 8) }}
var<workgroup> results: array<f32, WORKERS * MATRIX * MATRIX>;

// A round is four products a worker.
fn run() {
    if me < MATRIX * MATRIX / 8u { put_operands(me, to_halves(vec4f(f32(me)), vec4f(0.5))); }
    workgroupBarrier();
    if subgroup < WORKERS {
        let left = coopLoadT<Left>({{ corner("operands", 8, "(MATRIX / 8u)", "0u", "0u") }});
        let right = coopLoad<Right>({{ corner("operands", 8, "(MATRIX / 8u)", "0u", "0u") }});
#for i in range(4)
        var sums{{ i }} = {{ "Sums()" if i == 0 else "coopMultiplyAdd(left, right, sums" ~ (i - 1) ~ ")" }};
#endfor
        for (var round = 0u; round < p.rounds; round++) {
#for i in range(4)
            sums{{ i }} = coopMultiplyAdd(left, right, sums{{ i }});
#endfor
        }
        // Metal cannot add matrices.
#for i in range(4)
        coopStoreT(sums{{ i }}, &results[(subgroup % 2u * 4u + {{ i }}u) * MATRIX * MATRIX], MATRIX);
#endfor
    }
    workgroupBarrier();
    set_float(p.output + me, results[(me + p.rounds) % (WORKERS * MATRIX * MATRIX)]);
}
#else
// A round is 32 multiply-adds a thread.
fn run() {
    let factor = vec4f(1.0 / f32(me + 2u));
#for i in range(8)
    var x{{ i }} = vec4f(0.1, 0.2, 0.3, 0.4) * f32(group.x + {{ i }}u);
#endfor
    for (var round = 0u; round < p.rounds; round++) {
#for i in range(8)
        x{{ i }} = fma(x{{ i }}, factor, factor);
#endfor
    }
    set_float(p.output + me, sum_of(x0 + x1 + x2 + x3 + x4 + x5 + x6 + x7));
}
#endif
