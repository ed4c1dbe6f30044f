// A workgroup for each row mixes its `SOURCES` under each of up to four `QUERIES`.
#const THREADS = 256

struct Parameters {
    first: u32,
    width: u32,
    queries: u32,
    epsilon: f32,
#for source in range(SOURCES)
    source{{ source }}: u32,
#endfor
#for query in range(QUERIES)
    output{{ query }}: u32,
#endfor
}

fn run() {
    let start = group.x * p.width;
    // A vector's elements are four queries, and in `squares` four sources.
    var dots: array<vec4f, SOURCES>;
    var squares: array<vec4f, (SOURCES + 3u) / 4u>;
    for (var i = 4u * me; i < p.width; i += 4u * THREADS) {
        let queries = mat4x4f({% for query in range(4) %}four_at(p.queries + {{ query % QUERIES }}u * p.width + i), {% endfor %});
#for source in range(SOURCES)
        let x{{ source }} = four_at(p.source{{ source }} + start + i);
        dots[{{ source }}] += x{{ source }} * queries;
        squares[{{ source // 4 }}][{{ source % 4 }}] += dot(x{{ source }}, x{{ source }});
#endfor
    }
#for four in range((SOURCES + 3) // 4)
    let scales{{ four }} = inverseSqrt(sum_of_all(squares[{{ four }}]) / f32(p.width) + p.epsilon);
#endfor
    var best = vec4f(-1e30);
#for source in range(SOURCES)
    let scale{{ source }} = scales{{ source // 4 }}[{{ source % 4 }}];
    let score{{ source }} = sum_of_all(dots[{{ source }}]) * scale{{ source }} * inverseSqrt(f32(p.width));
    best = max(best, score{{ source }});
#endfor
    var total = vec4f(0.0);
#for source in range(SOURCES)
    let share{{ source }} = exp(score{{ source }} - best);
    total += share{{ source }};
#endfor
    for (var i = 4u * me; i < p.width; i += 4u * THREADS) {
#for source in range(SOURCES)
        let x{{ source }} = four_at(p.source{{ source }} + start + i) * scale{{ source }};
#endfor
#for query in range(QUERIES)
        set_four(p.output{{ query }} + start + i, ({% for source in range(SOURCES) %}{{ " + " if source else "" }}x{{ source }} * share{{ source }}[{{ query }}]{% endfor %}) / total[{{ query }}]);
#endfor
    }
}
