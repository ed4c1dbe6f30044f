// A workgroup for each slice and output turns logits into scores, by the penalties and the mask.

// One more than the count, for a token that is penalised.
var<workgroup> counts: array<u32, SLICE>;

fn is_allowed(token: u32) -> bool {
    if setting(MASK) == NONE { return true; }
    if token / 32u >= setting(MASK_WORDS) { return false; }
    return ((tables[setting(MASK) + token / 32u] >> (token % 32u)) & 1u) != 0u;
}

fn run() {
    if setting(SAMPLES) == 0u { return; }
    for (var i = me; i < SLICE; i += THREADS) { counts[i] = 0u; }
    workgroupBarrier();
    for (var i = me; i < setting(PENALISED_COUNT); i += THREADS) {
        let token = tables[setting(PENALISED) + 2u * i];
        if token / SLICE == group.x { counts[token % SLICE] = tables[setting(PENALISED) + 2u * i + 1u] + 1u; }
    }
    workgroupBarrier();
    var uncounted = NONE;
    if setting(UNCOUNTED_ROW) != NONE { uncounted = words[p.resolved + setting(UNCOUNTED_ROW)]; }
    var best = Wide(0u);
    var noisiest = Wide(0u);
    for (var token = group.x * SLICE + me; token < min((group.x + 1u) * SLICE, p.vocabulary); token += THREADS) {
        let bits = words[score_address(token)];
        var score = bitcast<f32>(bits);
        let count = select(counts[token % SLICE], max(counts[token % SLICE], 1u) + 1u, token == uncounted);
        if count > 0u {
            score = select(score * amount(REPETITION), score / amount(REPETITION), score > 0.0);
            score = score - amount(PRESENCE) - amount(FREQUENCY) * f32(count - 1u);
        }
        if !is_allowed(token) { score = MASKED; }
        set_float(score_address(token), score);
        let key = key_of(score, token);
        best = larger(best, select(key, NOT_FINITE, (bits & 0x7fffffffu) >= 0x7f800000u));
        if amount(TEMPERATURE) > 0.0 { noisiest = larger(noisiest, noisy(key)); }
    }
    let keys = largest_keys(vec4u(best, noisiest));
    if me == 0u { quads[slice_address(group.x)] = keys; }
}
