// `peak.wgsl` as the first release gave it to a Mac, less the functions that it did not call.
enable f16;
enable wgpu_cooperative_matrix;
diagnostic(off, derivative_uniformity);
@group(0) @binding(0) var<storage, read> tables: array<u32>;
@group(0) @binding(1) var<storage, read_write> words: array<u32>;
@group(0) @binding(2) var<storage, read_write> quads: array<vec4u>;
var<immediate> p: Parameters;
const NONE = 0xffffffffu;
var<private> me: u32;
var<private> group: vec3u;
var<private> lane: u32;
var<private> lanes: u32;
var<private> subgroup: u32;
var<private> subgroup_count: u32;
@compute @workgroup_size(THREADS)
fn main(
    @builtin(local_invocation_index) index: u32,
    @builtin(workgroup_id) id: vec3u,
    @builtin(subgroup_invocation_id) own_lane: u32,
    @builtin(subgroup_size) size: u32,
    @builtin(subgroup_id) own_subgroup: u32,
    @builtin(num_subgroups) count: u32,
) {
    me = index;
    group = id + vec3u(p.first, 0u, 0u);
    lane = own_lane;
    lanes = size;
    subgroup = own_subgroup;
    subgroup_count = count;
    run();
}
fn set_float(address: u32, x: f32) { words[address] = bitcast<u32>(x); }
fn to_halves(a: vec4f, b: vec4f) -> vec4u {
    return vec4u(pack2x16float(a.xy), pack2x16float(a.zw), pack2x16float(b.xy), pack2x16float(b.zw));
}
const SCALARS = 1u;
alias Left = coop_mat8x8<f16, A>;
alias Right = coop_mat8x8<f16, B>;
alias Sums = coop_mat8x8<f32, C>;
const WORKERS = 8u;
struct Parameters { first: u32, rounds: u32, output: u32 }
var<workgroup> operands: array<f16, 64>;
fn put_operands(at: u32, quad: vec4u) {
    operands[8u * at + 0u] = f16(unpack2x16float(quad[0])[0]);
    operands[8u * at + 1u] = f16(unpack2x16float(quad[0])[1]);
    operands[8u * at + 2u] = f16(unpack2x16float(quad[1])[0]);
    operands[8u * at + 3u] = f16(unpack2x16float(quad[1])[1]);
    operands[8u * at + 4u] = f16(unpack2x16float(quad[2])[0]);
    operands[8u * at + 5u] = f16(unpack2x16float(quad[2])[1]);
    operands[8u * at + 6u] = f16(unpack2x16float(quad[3])[0]);
    operands[8u * at + 7u] = f16(unpack2x16float(quad[3])[1]);
}
var<workgroup> results: array<f32, WORKERS * MATRIX * MATRIX>;
fn run() {
    if me < MATRIX * MATRIX / 8u { put_operands(me, to_halves(vec4f(f32(me)), vec4f(0.5))); }
    workgroupBarrier();
    if subgroup < WORKERS {
        let left = coopLoadT<Left>(&operands[((0u) * (MATRIX / 8u) + (0u) / 8u) * 8u], (MATRIX / 8u) * 8u);
        let right = coopLoad<Right>(&operands[((0u) * (MATRIX / 8u) + (0u) / 8u) * 8u], (MATRIX / 8u) * 8u);
        var sums0 = Sums();
        var sums1 = coopMultiplyAdd(left, right, sums0);
        var sums2 = coopMultiplyAdd(left, right, sums1);
        var sums3 = coopMultiplyAdd(left, right, sums2);
        for (var round = 0u; round < p.rounds; round++) {
            sums0 = coopMultiplyAdd(left, right, sums0);
            sums1 = coopMultiplyAdd(left, right, sums1);
            sums2 = coopMultiplyAdd(left, right, sums2);
            sums3 = coopMultiplyAdd(left, right, sums3);
        }
        coopStoreT(sums0 + sums1 + sums2 + sums3, &results[subgroup * MATRIX * MATRIX], MATRIX);
    }
    workgroupBarrier();
    set_float(p.output + me, results[me]);
}
const MATRIX = 8u;
const SCALAR_TILES = 1u;
const SUBGROUPS = 1u;
const THREADS = 256u;
