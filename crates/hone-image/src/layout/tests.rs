use super::*;

fn layout(kind: EncoderKind, merge: u32, sizing: Sizing) -> ImageLayout {
    ImageLayout { kind, patch: 16, merge, sizing, mean: [0.5; 3], deviation: [0.5; 3] }
}

/// Those of Qwen3.5, Gemma 4 and SmolVLM-256M.
fn released() -> [ImageLayout; 3] {
    [
        layout(EncoderKind::Qwen3Vl, 2, Sizing::Within { least: 64, most: 4096 }),
        layout(EncoderKind::Gemma4, 3, Sizing::Fill { rows: 280 }),
        layout(EncoderKind::Idefics3, 4, Sizing::Tiles { tile: 512, longest: 2048 }),
    ]
}

#[test]
fn sizes_round_as_in_transformers() {
    // An image, Qwen's and Gemma's rows, and SmolVLM's tiles.
    let cases = [
        [[1920, 1080], [60, 34], [22, 12], [4, 3]],
        [[1280, 720], [40, 22], [22, 12], [4, 3]],
        [[3840, 2160], [85, 48], [22, 12], [4, 3]],
        [[1170, 2532], [37, 79], [11, 24], [2, 4]],
        [[1, 1], [8, 8], [16, 16], [4, 4]],
        [[80, 48], [11, 7], [21, 12], [4, 3]],
        [[528, 560], [16, 18], [16, 17], [4, 4]],
        [[3000, 20], [94, 1], [204, 1], [4, 1]],
        [[2048, 513], [64, 16], [33, 8], [4, 2]],
        [[17, 3300], [1, 103], [1, 233], [1, 4]],
    ];
    let [qwen, gemma, smol] = released();
    for case in cases {
        let [image, wanted @ ..] = case.map(|[width, height]| Size { width, height });
        assert_eq!([qwen.run_grid(image), gemma.run_grid(image), smol.tiles(image)], wanted);
    }
}

#[test]
fn any_size_gives_runs_within_the_limits() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let [width, height] = [(); 2].map(|()| 2f64.powf(24.0 * random.f64()) as u32);
        for layout in released() {
            let image = Size { width, height };
            let allowed = MIN_RUN_ROWS as usize..=layout.most_run_rows();
            assert!(allowed.contains(&layout.run_grid(image).area()), "{image:?}");
            assert!(layout.tiles(image).area() <= 16, "{image:?}");
        }
    }
}

#[test]
fn tiles_are_named_as_in_transformers() {
    let layout = layout(EncoderKind::Idefics3, 4, Sizing::Tiles { tile: 512, longest: 1024 });
    let text = |piece| match piece {
        Piece::Markers(text) => text.replace("<fake_token_around_image>", "|"),
        Piece::Rows(rows) => rows.to_string(),
    };
    assert_eq!(
        String::from_iter(layout.pieces(100, 90).into_iter().map(text)),
        "|<row_1_col_1>64|<row_1_col_2>64\n|<row_2_col_1>64|<row_2_col_2>64\n\n|<global-img>64|"
    );
}
