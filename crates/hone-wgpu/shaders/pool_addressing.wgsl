// One layer's share of a pool of pages or states. A place has its shard in the top byte.

#macro pool(type)
#for shard in range(SHARDS)
@group(1) @binding({{ shard }}) {{ COHERENT }} var<storage, read_write> shard{{ shard }}: array<{{ type }}>;
#endfor

fn load(place: u32, at: u32) -> {{ type }} {
#for shard in range(1, SHARDS)
    if place >> 24u == {{ shard }}u { return shard{{ shard }}[(place & 0xffffffu) * p.item_len + at]; }
#endfor
    return shard0[place * p.item_len + at];
}

#if type == "vec4u"
fn load_word(place: u32, at: u32, word: u32) -> u32 {
#for shard in range(1, SHARDS)
    if place >> 24u == {{ shard }}u { return shard{{ shard }}[(place & 0xffffffu) * p.item_len + at][word]; }
#endfor
    return shard0[place * p.item_len + at][word];
}
#endif

fn store(place: u32, at: u32, x: {{ type }}) {
#for shard in range(1, SHARDS)
    if place >> 24u == {{ shard }}u {
        shard{{ shard }}[(place & 0xffffffu) * p.item_len + at] = x;
        return;
    }
#endfor
    shard0[place * p.item_len + at] = x;
}
#endmacro
