// A workgroup for each row and head joins attention's splits, undoes the rotation and gates.
#const THREADS = SIZE // 4 * WAYS
// Splits whose loads are started together.
#const AHEAD = 8 if WAYS > 1 else 1

struct Parameters {
    first: u32,
    runs: u32,
    heads: u32,
    splits: u32,
    partials: u32,
    // Each head's gates follow its query.
    gated_queries: u32,
    output: u32,
    sinks: u32,
}

fn run() {
    let run = p.runs + 8u * group.z;
    if group.x >= tables[run + 1u] { return; }
    let partials = p.partials + ((tables[run + 5u] + group.x) * p.heads + group.y) * p.splits * (SIZE + 4u);
    let column = 4u * me % SIZE;
    let head = (tables[run] + group.x) * p.heads + group.y;
    var gates = vec4f(0.0);
    if p.gated_queries != NONE { gates = four_at(p.gated_queries + head * (KEY_SIZE + SIZE) + KEY_SIZE + column); }
    var best = -1e30;
    var total = 0.0;
    var sum = vec4f(0.0);
#if SINKS
    if 4u * me < SIZE {
        best = float_at(p.sinks + {{ "head" if ROW_SINKS else "group.y" }}) * 1.44269504;
        total = 1.0;
    }
#endif
    for (var first = 4u * me / SIZE; first < p.splits; first += AHEAD * WAYS) {
        var facts: array<vec2f, AHEAD>;
        var parts: array<vec4f, AHEAD>;
#call each("i", AHEAD)
        let at = partials + min(first + i * WAYS, p.splits - 1u) * (SIZE + 4u);
        facts[i] = four_at(at + SIZE).xy;
        parts[i] = four_at(at + column);
#endcall
        var raised = best;
#call each("i", AHEAD)
        raised = max(raised, facts[i].x);
#endcall
        total *= exp2(best - raised);
        sum *= exp2(best - raised);
        best = raised;
#call each("i", AHEAD)
        let scale = select(0.0, exp2(facts[i].x - best), first + i * WAYS < p.splits);
        total += facts[i].y * scale;
        sum += parts[i] * scale;
#endcall
    }
#if WAYS > 1
    let scale = exp2(best - from_ordered(largest_of_all(ordered(vec4f(best)))).x);
    total = sum_of_all(vec4f(select(0.0, total * scale, column == 0u))).x;
    publish(sum * scale);
    sum = vec4f(0.0);
    for (var way = 0u; way < WAYS; way++) { sum += exchange[(way * SIZE + column) / 4u]; }
#endif
    sum /= total;
#if IS_ROTATED
    sum = hadamard(sum);
#endif
    if 4u * me >= SIZE { return; }
    if p.gated_queries != NONE { sum *= sigmoid(gates); }
    set_four(p.output + head * SIZE + column, sum);
}
