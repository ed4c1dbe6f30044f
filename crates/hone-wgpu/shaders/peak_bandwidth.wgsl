// Nothing but copying, to find how fast the chip's memory is. A driver's own copies may use an
// engine that is several times slower.
#const THREADS = 256

struct Parameters { first: u32, len: u32 }

fn run() {
    let at = 4u * group.x * THREADS + me;
#for i in range(4)
    let quad{{ i }} = quads[at + {{ i }}u * THREADS];
#endfor
#for i in range(4)
    quads[p.len / 4u + at + {{ i }}u * THREADS] = quad{{ i }};
#endfor
}
