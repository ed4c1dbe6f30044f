// Choosing experts within `gemv.wgsl`, which saves a dispatch. One subgroup of each workgroup
// does all of it, for one choice. The result is that of `route.wgsl`.
#if LANE_EXPERTS
fn choose_expert(choice: u32) -> u32 {
    let products = p.products + quotient(choice, p.spread) * p.experts;
    var scores: array<f32, LANE_EXPERTS>;
#call each("i", LANE_EXPERTS)
    scores[i] = float_at(products + min(lane + i * lanes, p.experts - 1u));
#endcall
    if p.bias != NONE {
#call each("i", LANE_EXPERTS)
        scores[i] = sigmoid(vec4f(scores[i])).x + float_at(p.bias + min(lane + i * lanes, p.experts - 1u));
#endcall
    }
    var keys: array<u32, LANE_EXPERTS>;
#call each("i", LANE_EXPERTS)
    keys[i] = select(0u, ordered(vec4f(scores[i])).x, lane + i * lanes < p.experts);
#endcall
    var expert = 0u;
    // The one whose rank is this lane.
    var own = 0u;
    for (var rank = 0u; rank <= remainder(choice, p.spread); rank++) {
        var best = vec2u(0u, lane);
#call each("i", LANE_EXPERTS)
        best = select(best, vec2u(keys[i], lane + i * lanes), keys[i] > best.x);
#endcall
        for (var bit = 1u; bit < lanes; bit *= 2u) {
            let other = subgroupShuffleXor(best, bit);
            best = select(best, other, other.x > best.x || (other.x == best.x && other.y < best.y));
        }
        expert = best.y;
#call each("i", LANE_EXPERTS)
        keys[i] = select(keys[i], 0u, lane + i * lanes == expert);
#endcall
        own = select(own, expert, lane == rank);
    }
    // The last choice has seen all of the row's.
    if group.x == 0u && remainder(choice + 1u, p.spread) == 0u {
        let product = float_at(products + own);
        let log_score = select(-1e30, select(product, -softplus(-product), p.is_sigmoid != 0u), lane < p.spread);
        let weight = exp(log_score - from_ordered(largest_in_subgroup(ordered(vec4f(log_score)))).x);
        let share = p.total * weight / subgroupAdd(weight);
        if lane < p.spread {
            let route = p.routes + 2u * (choice + 1u - p.spread + lane);
            words[route] = own;
            set_float(route + 1u, share);
        }
    }
    return expert;
}
#endif
