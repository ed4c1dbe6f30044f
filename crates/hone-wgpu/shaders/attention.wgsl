// What the attention kernels share. A workgroup takes `QUERIES` queries of one KV head, which are
// the heads of its group in consecutive rows, through one split of their context in steps of `TILE`
// tokens. It leaves each query's weighted sum, largest score and total weight to `merge.wgsl`.
// Scores are in powers of two.
{{ pool("vec4u") }}

struct Parameters {
    first: u32,
    item_len: u32,
    // Of rows in one sequence: the first, how many, their position, their pages, their window
    // pages, the first among this dispatch's, and the last position of each one's range.
    runs: u32,
    is_sliding: u32,
    window: u32,
    heads: u32,
    kv_heads: u32,
    splits: u32,
    queries: u32,
    partials: u32,
    // If blocks are `CHOSEN`, each row's list of them. A run is then one row, and its positions count
    // only the tokens that it sees.
    lists: u32,
    // For each row and head, what is added to the scores of its last `BIASED` tokens.
    biases: u32,
}

const LOWEST_SCORE = -1e30;

struct Share {
    run: u32,
    position: u32,
    kv_head: u32,
    first_query: u32,
    query_count: u32,
    pages: u32,
    // What any of the queries sees. Other tokens may hold anything.
    first_seen: u32,
    end: u32,
    // The split.
    start: u32,
    stop: u32,
}

var<private> share: Share;

// Returns whether there is work.
fn find_share() -> bool {
    share.run = p.runs + 8u * group.z;
    share.position = tables[share.run + 2u];
    share.kv_head = remainder(group.y, p.kv_heads);
    share.query_count = tables[share.run + 1u] * quotient(p.heads, p.kv_heads);
    // The last rows have the most to do, so they go first. Workgroups without work wrap around.
    share.first_query = (ceil_div(share.query_count, QUERIES) - 1u - group.x) * QUERIES;
    share.pages = tables[share.run + 3u + p.is_sliding];
    share.first_seen = max(position_of(0u) + 1u, p.window) - p.window;
    share.end = last_seen(position_of(QUERIES - 1u)) + 1u;
    let start = share.first_seen / 64u * 64u;
    let len = quotient(ceil_div(share.end - start, TILE) + p.splits - 1u, p.splits) * TILE;
    share.start = start + quotient(group.y, p.kv_heads) * len;
    share.stop = min(share.start + len, share.end);
    return share.first_query < share.query_count;
}

// Queries beyond the last repeat it.
fn row_and_head(query: u32) -> vec2u {
    let together = quotient(p.heads, p.kv_heads);
    let index = min(share.first_query + query, share.query_count - 1u);
    return vec2u(quotient(index, together), share.kv_head * together + remainder(index, together));
}

fn position_of(query: u32) -> u32 { return share.position + row_and_head(query).x; }

fn query_address(query: u32) -> u32 {
    let at = row_and_head(query);
    return p.queries + ((tables[share.run] + at.x) * p.heads + at.y) * SIZE;
}

#if BIASED
fn distance_bias(query: u32, token: u32) -> f32 {
    let at = row_and_head(query);
    let own_token = p.biases + ((tables[share.run] + at.x) * p.heads + at.y + 1u) * BIASED - 1u;
    let distance = share.position + at.x - token;
    return select(0.0, 1.44269504 * float_at(own_token - min(distance, BIASED - 1u)), distance < BIASED);
}

fn distance_biases(query: u32, first_token: u32) -> vec4f {
    return vec4f({% for i in range(4) %}distance_bias(query, first_token + {{ i }}u), {% endfor %});
}
#endif

// Whether any token before `end` may have a bias at this position or a later one.
fn is_biased(position: u32, end: u32) -> bool { return {{ "end + BIASED > position + 1u" if BIASED else "false" }}; }

fn is_real(query: u32) -> bool { return share.first_query + query < share.query_count; }

fn partial_address(query: u32) -> u32 {
    let at = row_and_head(query);
    let head = (tables[share.run + 5u] + at.x) * p.heads + at.y;
    return p.partials + (head * p.splits + quotient(group.y, p.kv_heads)) * (VALUE_SIZE + 4u);
}

fn last_seen(position: u32) -> u32 {
#if MASK == 1
    return min(position + p.window, share.position + tables[share.run + 1u]) - 1u;
#elif MASK == 2
    let lasts = tables[share.run + 6u];
    if lasts != NONE { return tables[lasts + position - share.position]; }
    return position;
#else
    return position;
#endif
}

fn sees(positions: vec4u, tokens: vec4u) -> vec4<bool> {
#if MASK
    let lasts = vec4u({% for i in range(4) %}last_seen(positions[{{ i }}]), {% endfor %});
    return lasts - tokens < lasts - positions + p.window;
#else
    // A later token wraps around to a great distance.
    return positions - tokens < vec4u(p.window);
#endif
}

fn are_written(first_token: u32) -> vec4<bool> {
    return first_token + vec4u(0u, 1u, 2u, 3u) - share.first_seen < vec4u(share.end - share.first_seen);
}

// Where a token lies in the sequence.
fn stored(token: u32) -> u32 {
#if CHOSEN
    return 4u * words[p.lists + tables[share.run] * (CHOSEN + 1u) + min(token, share.end - 1u) / 4u] + token % 4u;
#else
    return token;
#endif
}

fn page_of(token: u32) -> u32 { return tables[share.pages + stored(min(token, share.end - 1u)) / 64u]; }
fn cached(page: u32, quad: u32) -> vec4u { return load(page, share.kv_head * HEAD_QUADS + quad); }

fn scale_at(page: u32, scales: u32, token: u32) -> f32 {
#if IS_QUANTISED
    return bitcast<f32>(load_word(page, share.kv_head * HEAD_QUADS + scales + token % 64u / 4u, token % 4u));
#else
    return 1.0;
#endif
}

#const KEY_FOURS = 4 if IS_QUANTISED else 2

fn key_elements(quad: vec4u) -> array<vec4f, KEY_FOURS> {
#if IS_QUANTISED
    return array({% for i in range(4) %}biased_bytes(quad[{{ i }}]) - BYTE_BIAS, {% endfor %});
#else
    return array(halves_of(quad.x, quad.y), halves_of(quad.z, quad.w));
#endif
}

alias Piece = array<vec4u, PIECE_WORDS>;

fn fetch_piece(page: u32, first_token: u32, piece: u32) -> Piece {
    return Piece({% for word in range(PIECE_WORDS) %}cached(page, value_quad(first_token, piece, {{ word }}u)), {% endfor %});
}

// One of a piece's tokens, before its scale. Finite if the token was never written.
#for t in range(4)
fn piece_elements{{ t }}(piece: Piece, is_written: bool) -> array<vec4f, 2> {
#if VALUE_BITS == 4
    let even = biased_bytes(piece[0][{{ t }}] & 0x0f0f0f0fu) - (BYTE_BIAS + 7.5);
    let odd = biased_bytes((piece[0][{{ t }}] >> 4u) & 0x0f0f0f0fu) - (BYTE_BIAS + 7.5);
    return array(vec4f(even.x, odd.x, even.y, odd.y), vec4f(even.z, odd.z, even.w, odd.w));
#elif VALUE_BITS == 8
    return array(biased_bytes(piece[0][{{ t }}]) - BYTE_BIAS, biased_bytes(piece[1][{{ t }}]) - BYTE_BIAS);
#else
    let halves = select(vec4u(0u), vec4u(piece[0][{{ t }}], piece[1][{{ t }}], piece[2][{{ t }}], piece[3][{{ t }}]), is_written);
    return array(halves_of(halves.x, halves.y), halves_of(halves.z, halves.w));
#endif
}
#endfor
