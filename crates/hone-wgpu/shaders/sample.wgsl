// A workgroup for each output picks its token from the scores.

const NOISE_SPAN = 20.0;
const LIST = 2048u;
// Up to so many keys are compared with one another, which is quicker than a search by halves.
const MOST_RANKED = 512u;

// The keys that reach the first bound, unless they are too many.
var<workgroup> listed: array<Wide, LIST>;
var<workgroup> listed_count: atomic<u32>;
// The slices that have such keys, among `THREADS` at a time.
var<workgroup> reaching_slices: array<u32, THREADS>;
var<workgroup> reaching_count: atomic<u32>;
var<workgroup> ranked_key: Wide;

// What `candidate` goes through.
const SLICES = 0u;
const LISTED = 1u;
const TOKENS = 2u;
var<private> source: u32;
var<private> candidates: u32;

fn token_key(token: u32) -> Wide { return key_of(float_at(score_address(token)), token); }

fn candidate(i: u32) -> Wide {
    if source == LISTED { return listed[i]; }
    if source == SLICES { return quads[slice_address(i)].xy; }
    return token_key(i);
}

// The candidate that `count` of them reach. No two are equal, and there are at least so many.
fn key_of_rank(count: u32) -> Wide {
    for (var i = me; source != LISTED && i < candidates; i += THREADS) { listed[i] = candidate(i); }
    workgroupBarrier();
    for (var own = me; own < candidates; own += THREADS) {
        let key = listed[own];
        var reaching = 0u;
        for (var i = 0u; i < candidates; i++) { reaching += u32(!is_below(listed[i], key)); }
        if reaching == count { ranked_key = key; }
    }
    workgroupBarrier();
    return ranked_key;
}

// The highest bound between these that `count` candidates reach, or the lower one if none does.
fn bound_for(count: u32, lowest: Wide, highest: Wide) -> Wide {
    if candidates <= MOST_RANKED { return larger(lowest, key_of_rank(count)); }
    var low = lowest;
    var high = highest;
    while is_below(low, high) {
        let middle = plus(plus(low & high, shifted(low ^ high, 1u)), Wide((low.x ^ high.x) & 1u, 0u));
        var own = 0.0;
        for (var i = me; i < candidates; i += THREADS) { own += f32(!is_below(candidate(i), middle)); }
        let reaching = u32(sum_of_all(vec4f(own)).x);
        if reaching >= count { low = middle; }
        if reaching <= count { high = select(plus(middle, Wide(NONE, NONE)), middle, reaching == count); }
    }
    return low;
}

fn list_part(first: u32, bound: Wide) {
#for i in range(16)
    let key{{ i }} = token_key(min(first + {{ i }}u * SLICE / 16u, p.vocabulary - 1u));
#endfor
#for i in range(16)
    if first + {{ i }}u * SLICE / 16u < p.vocabulary && !is_below(key{{ i }}, bound) {
        let at = atomicAdd(&listed_count, 1u);
        if at < LIST { listed[at] = key{{ i }}; }
    }
#endfor
}

fn list(bound: Wide) {
    const PARTS = SLICE / 16u;
    if me == 0u { atomicStore(&listed_count, 0u); }
    for (var first = 0u; first < slice_count(); first += THREADS) {
        if me == 0u { atomicStore(&reaching_count, 0u); }
        workgroupBarrier();
        if first + me < slice_count() && !is_below(quads[slice_address(first + me)].xy, bound) {
            reaching_slices[atomicAdd(&reaching_count, 1u)] = first + me;
        }
        workgroupBarrier();
        let parts = atomicLoad(&reaching_count) * PARTS;
        for (var part = me; part < parts && atomicLoad(&listed_count) <= LIST; part += THREADS) {
            list_part(reaching_slices[part / PARTS] * SLICE + part % PARTS, bound);
        }
        workgroupBarrier();
    }
    let count = atomicLoad(&listed_count);
    source = select(TOKENS, LISTED, count <= LIST);
    candidates = select(p.vocabulary, count, count <= LIST);
}

fn choose() -> u32 {
    var keys = vec4u(0u);
    for (var slice = me; slice < slice_count(); slice += THREADS) {
        let own = quads[slice_address(slice)];
        keys = vec4u(larger(keys.xy, own.xy), larger(keys.zw, own.zw));
    }
    keys = largest_keys(keys);
    let best = keys.xy;
    // A logit is not finite, or the mask allows nothing.
    if best.y >= 0xff800000u || !is_below(key_of(MASKED, 0u), best) { return NONE; }
    let temperature = amount(TEMPERATURE);
    if temperature == 0.0 { return ~best.x; }

    let highest = score_of(best);
    var counted = key_of(max(highest - NOISE_SPAN * temperature, MASKED / 2.0), NONE);
    let top_k = setting(TOP_K);
    source = SLICES;
    candidates = slice_count();
    // If k slices reach a bound then k tokens do, and few others.
    if top_k > 0u && top_k <= candidates { counted = bound_for(top_k, counted, best); }
    source = TOKENS;
    candidates = p.vocabulary;
    if top_k > 0u || amount(TOP_P) < 1.0 { list(counted); }
    if top_k > 0u && top_k < candidates { counted = bound_for(top_k, counted, best); }

    // Top-p is tested on the winner alone. If it fails, so do all below it, and the next is tried.
    var bound = larger(counted, key_of(highest + amount(LEAST_SCORE) * temperature, NONE));
    var winner = token_key(~keys.z);
    loop {
        if is_below(winner, bound) {
            var noisiest = Wide(0u);
            for (var i = me; i < candidates; i += THREADS) {
                let key = candidate(i);
                if !is_below(key, bound) { noisiest = larger(noisiest, noisy(key)); }
            }
            winner = token_key(min(~largest_keys(noisiest.xyxy).x, p.vocabulary - 1u));
        }
        if amount(TOP_P) >= 1.0 || !is_below(winner, best) || is_below(winner, bound) { break; }
        var weights = vec4f(0.0);
        for (var i = me; i < candidates; i += THREADS) {
            let key = candidate(i);
            if is_below(key, counted) { continue; }
            let weight = exp((score_of(key) - highest) / temperature);
            weights += vec4f(weight, select(0.0, weight, is_below(winner, key)), 0.0, 0.0);
        }
        weights = sum_of_all(weights);
        if weights.y < amount(TOP_P) * weights.x { break; }
        bound = plus(winner, Wide(1u, 0u));
    }
    return ~winner.x;
}

fn run() {
    var token = NONE;
    if setting(SAMPLES) != 0u { token = choose(); }
    if me != 0u { return; }
    words[p.chosen + group.y] = token;
    if setting(SLOT) != NONE { words[p.sampled + setting(SLOT)] = select(token, 0u, token == NONE); }
}
