// A workgroup for each output picks its token from the scores.

const NOISE_SPAN = 20.0;
const LIST = 2048u;

// The keys that reach the first bound, unless they are too many.
var<workgroup> listed: array<Wide, LIST>;
var<workgroup> listed_count: atomic<u32>;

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

// The highest bound between these that `count` candidates reach, or the lower one if none does.
fn bound_for(count: u32, lowest: Wide, highest: Wide) -> Wide {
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

fn list(bound: Wide) {
    if me == 0u { atomicStore(&listed_count, 0u); }
    workgroupBarrier();
    // Sixteen threads to a slice, since most slices have nothing to add.
    for (var slice = me / 16u; slice < slice_count(); slice += THREADS / 16u) {
        if is_below(quads[slice_address(slice)].xy, bound) || atomicLoad(&listed_count) > LIST { continue; }
        for (var first = slice * SLICE + me % 16u; first < (slice + 1u) * SLICE; first += 128u) {
#for i in range(8)
            let key{{ i }} = token_key(min(first + {{ 16 * i }}u, p.vocabulary - 1u));
#endfor
#for i in range(8)
            if first + {{ 16 * i }}u < p.vocabulary && !is_below(key{{ i }}, bound) {
                let at = atomicAdd(&listed_count, 1u);
                if at < LIST { listed[at] = key{{ i }}; }
            }
#endfor
        }
    }
    workgroupBarrier();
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
