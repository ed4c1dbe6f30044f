// A workgroup for each row chooses its experts. Each finds its rank by counting the better ones.
#const THREADS = 256 if EXPERTS > 64 else 64

struct Parameters {
    first: u32,
    products: u32,
    bias: u32,
    is_sigmoid: u32,
    total: f32,
    count: u32,
    used: u32,
    routes: u32,
}

var<workgroup> keys: array<u32, EXPERTS>;
var<workgroup> log_scores: array<f32, EXPERTS>;

fn run() {
    let products = p.products + group.x * p.count;
    for (var expert = me; expert < p.count; expert += THREADS) {
        var score = vec4f(float_at(products + expert));
        if p.bias != NONE { score = sigmoid(score) + float_at(p.bias + expert); }
        keys[expert] = ordered(score).x;
    }
    workgroupBarrier();
    for (var expert = me; expert < p.count; expert += THREADS) {
        let own = keys[expert];
        var rank = 0u;
        for (var other = 0u; other < p.count; other++) {
            rank += u32(keys[other] > own) + u32(keys[other] == own) * u32(other < expert);
        }
        if rank < p.used {
            let product = float_at(products + expert);
            words[p.routes + 2u * (group.x * p.used + rank)] = expert;
            log_scores[rank] = select(product, -softplus(-product), p.is_sigmoid != 0u);
        }
    }
    workgroupBarrier();
    for (var rank = me; rank < p.used; rank += THREADS) {
        var best = log_scores[0];
        for (var i = 1u; i < p.used; i++) { best = max(best, log_scores[i]); }
        var sum = 0.0;
        for (var i = 0u; i < p.used; i++) { sum += exp(log_scores[i] - best); }
        set_float(p.routes + 2u * (group.x * p.used + rank) + 1u, p.total * exp(log_scores[rank] - best) / sum);
    }
}
