// Reads the types whose codes name points of a grid, as `grid_tiles.rs` lays them out.

#for f in FORMATS if f.grid
#set T = f.name
#set g = f.grid
#set tail_words = (g.tails | sum) // 4
// The run's whole words, and then those that hold its tails and its factor among other rows'.
struct Raw{{ T }} { words: array<u32, {{ g.words + g.tails | length }}>, factor: u32, row: u32 }

fn tile_len{{ T }}(runs: u32) -> u32 { return (runs / 8u * {{ 16 * g.words + 2 * tail_words + 1 }}u + 7u) & ~7u; }

fn fetch{{ T }}(tile: u32, runs: u32, run: u32, row: u32) -> Raw{{ T }} {
    var raw: Raw{{ T }};
    var at = 4u * tile;
#for word in range(g.words)
    raw.words[{{ word }}] = weight_words[at + run * {{ 8 * g.words }}u + {{ 8 * word }}u + row];
#endfor
    at += runs * {{ 8 * g.words }}u;
#for bits in g.tails
    raw.words[{{ g.words + loop.index0 }}] = weight_words[at + run * {{ bits // 4 }}u + row / {{ 32 // bits }}u];
    at += runs * {{ bits // 4 }}u;
#endfor
    raw.factor = weight_words[at + run / 8u * 4u + row / 2u];
    raw.row = row;
    return raw;
}

// The run's bits from this one on, within a word or a tail.
fn bits{{ T }}(raw: Raw{{ T }}, at: u32) -> u32 {
#for word in range(g.words)
    if at < {{ 32 * word + 32 }}u { return raw.words[{{ word }}] >> (at % 32u); }
#endfor
#for bits in g.tails
#set first = 32 * g.words + 16 * loop.index0
    if at < {{ first + bits }}u { return raw.words[{{ g.words + loop.index0 }}] >> ((raw.row * {{ bits }}u + at - {{ first }}u) % 32u); }
#endfor
    return 0u;
}

fn codes{{ T }}(raw: Raw{{ T }}) -> array<u32, 8> {
    var codes: array<u32, 8>;
#for i in range(32 // g.width)
    let high{{ i }} = bits{{ T }}(raw, {{ g.high.first + i * g.high.step }}u) & {{ g.high.mask }}u;
    let point{{ i }} = weight_words[{{ g.points }}u + (bits{{ T }}(raw, {{ 8 * i }}u) & 255u) + 256u * high{{ i }}];
#endfor
#for octet in range(4)
    {
        var signs = bits{{ T }}(raw, {{ g.signs.first + octet * g.signs.step }}u) & {{ g.signs.mask }}u;
#if g.signs.mask == 127
        signs |= countOneBits(signs) << 7u;
#endif
#for half in range(2)
#set i = 2 * octet + half
#if g.width == 8
        let digits{{ i }} = (point{{ octet }} >> {{ 4 * half }}u) & 0x06060606u;
#endif
#if g.signs.mask == 1
        // IQ1's values, plus nine.
        codes[{{ i }}] = 4u * digits{{ i }} + select(0x02020202u, 0u, signs != 0u);
#else
#if g.width == 8
        // IQ2's 8, 25 and 43.
        let sizes{{ i }} = (((35u * digits{{ i }}) >> 2u) & 0x3f3f3f3fu) + 0x08080808u;
#else
        let sizes{{ i }} = point{{ i }};
#endif
        // No size is zero, so negating one carries nothing into the next.
        let negative{{ i }} = (((signs >> {{ 4 * half }}u) & 15u) * 0x00204081u) & 0x01010101u;
        codes[{{ i }}] = (sizes{{ i }} ^ (255u * negative{{ i }})) + negative{{ i }};
#endif
#endfor
    }
#endfor
    return codes;
}

fn scales{{ T }}(raw: Raw{{ T }}, row: u32) -> vec4f {
    let own = vec2u(bits{{ T }}(raw, {{ g.scales.first }}u), bits{{ T }}(raw, {{ g.scales.first + g.scales.step }}u)) & vec2u({{ g.scales.mask }}u);
    let factor = unpack2x16float(raw.factor >> (row % 2u * 16u)).x / {{ g.divisor }}.0;
    let scales = vec2f(2u * own + 1u) * factor;
    return vec4f(scales, scales * -{{ g.centre }}.0);
}
#endfor
