//! Where the catalogue's models go on machines that cannot hold them on one GPU.

use hone_catalog::{catalog, look_up};
use hone_placement::{AGENT_CONTEXT, Backend, DeviceMemory, Footprint, Layout, Limits};

const GIB: usize = 1 << 30;

fn lay_out(name: &str, devices: &str, host: usize, cards: &[usize]) -> Layout {
    let limits = Limits { devices: devices.parse().unwrap(), ..Limits::default() };
    let cards = cards
        .iter()
        .enumerate()
        .map(|(at, size)| DeviceMemory::gpu(Backend::Cuda, at, size * GIB, false));
    let devices = limits.select_devices(host * GIB, &Vec::from_iter(cards)).unwrap();
    devices.lay_out(
        &Footprint::in_catalog(look_up(name).unwrap().1).needs,
        AGENT_CONTEXT,
        AGENT_CONTEXT,
    )
}

#[test]
fn a_card_keeps_every_layer_and_as_many_experts_as_fit() {
    // More on the host would take too much of this RAM.
    let layout = lay_out("qwen3.6-35b-a3b", "auto", 16, &[16]);
    let [host, card] = &layout.shares[..] else { panic!("{layout:?}") };
    assert_eq!((host.layers, card.layers, layout.window), (0, 40, AGENT_CONTEXT));
    let each = host.weight_bytes / host.ffns;
    assert!(card.device.capacity - card.memory_bytes < each, "{layout:?}");
}

#[test]
fn with_ram_to_spare_a_card_caches_single_experts_of_all_layers() {
    let layout = lay_out("qwen3.6-35b-a3b", "auto", 64, &[16]);
    let [host, card] = &layout.shares[..] else { panic!("{layout:?}") };
    assert_eq!((host.ffns, card.layers, layout.window), (40, 40, AGENT_CONTEXT));
    assert!((24.0..30.0).contains(&card.cached_in_ffns(0, false)) && !layout.is_paged());
}

#[test]
fn only_experts_stay_in_their_file_and_only_if_they_must() {
    for cards in [&[][..], &[8]] {
        let layout = lay_out("qwen3.6-35b-a3b", "auto", 12, cards);
        let host = &layout.shares[0];
        assert!(layout.is_paged() && layout.window == AGENT_CONTEXT, "{layout:?}");
        assert_eq!(host.memory_bytes, host.device.capacity);
        assert_eq!(layout.caches_weights(), !cards.is_empty());
        assert!(!lay_out("qwen3.6-35b-a3b", "auto", 32, cards).is_paged());
    }
    // One has no experts, and the other would keep too few.
    assert_eq!(lay_out("qwen3.6-27b", "auto", 12, &[]).window, 0);
    assert_eq!(lay_out("qwen3.6-35b-a3b", "auto", 4, &[]).window, 0);
}

#[test]
fn a_card_reserves_the_scratch_of_the_steps_that_it_will_take() {
    let needs = &Footprint::in_catalog(look_up("qwen3.6-27b").unwrap().1).needs;
    let overhead = |capacity| {
        let card = DeviceMemory::gpu(Backend::Cuda, 0, 80 * GIB, false);
        let limits = Limits { gpu_memory: Some(capacity), ..Limits::default() };
        let devices = limits.select_devices(64 * GIB, &[card]).unwrap();
        let layout = devices.lay_out(needs, AGENT_CONTEXT, AGENT_CONTEXT);
        layout.main().fixed_bytes - layout.main().weight_bytes
    };
    // The largest step takes 2,156 MiB, and may have an eighth of what the driver leaves.
    let (under, over) = (overhead(17 * GIB + GIB / 4), overhead(17 * GIB + GIB / 2));
    assert!(under + 800 * (GIB >> 10) < over, "{under}, {over}");
}

#[test]
fn a_card_lends_what_context_leaves_unless_all_memory_is_limited() {
    let needs = &Footprint::in_catalog(look_up("qwen3.6-27b").unwrap().1).needs;
    let lay_out = |backend, memory| {
        let limits = Limits { memory, ..Limits::default() };
        let devices = limits
            .select_devices(64 * GIB, &[DeviceMemory::gpu(backend, 0, 16 * GIB, false)])
            .unwrap();
        devices.lay_out(needs, AGENT_CONTEXT, AGENT_CONTEXT)
    };
    let layout = lay_out(Backend::Cuda, None);
    let [empty, full] = [0, AGENT_CONTEXT].map(|depth| layout.main().cached_ffns(depth));
    // The window takes 1.6 GiB, and an FFN about a tenth of that.
    assert!(
        layout.caches_weights() && full > 0 && (9..=11).contains(&(empty - full)),
        "{empty}, {full}"
    );

    let limited = lay_out(Backend::Cuda, Some(layout.sum(|it| it.memory_bytes) + GIB / 2));
    for layout in [limited, lay_out(Backend::Vulkan, None)] {
        assert!(layout.is_split() && !layout.caches_weights() && layout.main().cached_ffns(0) == 0);
    }
}

#[test]
fn a_small_card_gives_up_whole_layers() {
    let layout = lay_out("qwen3.8-27b", "auto", 32, &[6]);
    let [host, card] = &layout.shares[..] else { panic!("{layout:?}") };
    assert!(host.layers > 0 && card.layers > 0 && card.ffns == 0, "{layout:?}");
}

#[test]
fn unequal_cards_share_by_size_and_come_before_the_processor() {
    let layout = lay_out("qwen3.6-35b-a3b", "auto", 64, &[20, 12]);
    let [host, small, large] = &layout.shares[..] else { panic!("{layout:?}") };
    assert!(!host.is_active() && layout.devices() == "cuda+cuda:1", "{layout:?}");
    assert!((1.5..2.2).contains(&(large.layers as f64 / small.layers as f64)), "{layout:?}");
}

#[test]
fn a_list_says_what_may_be_used_and_what_must() {
    let devices = |name, list| {
        Some(lay_out(name, list, 64, &[16, 8])).filter(|it| it.window > 0).map(|it| it.devices())
    };
    assert_eq!(devices("qwen3.5-4b", "cuda,cpu").unwrap(), "cuda");
    assert_eq!(devices("qwen3.5-4b", "cuda:0,cuda:1").unwrap(), "cuda+cuda:1");
    assert_eq!(devices("qwen3.6-35b-a3b", "cuda:1,cpu").unwrap(), "cuda:1+cpu");
    assert_eq!(devices("qwen3.6-35b-a3b", "cpu").unwrap(), "cpu");
    assert_eq!(devices("qwen3.6-35b-a3b", "cuda:1"), None);
}

#[test]
fn no_layout_passes_a_limit_or_loses_a_layer() {
    let (mut random, mut splits) = (fastrand::Rng::with_seed(1), 0);
    for quant in catalog().iter().flat_map(|entry| &entry.quants).cycle().take(500) {
        let backend = [Backend::Cuda, Backend::Vulkan][random.usize(..2)];
        let cards = (0..random.usize(1..4))
            .map(|at| DeviceMemory::gpu(backend, at, random.usize(GIB..20 * GIB), false));
        let cards = Vec::from_iter(cards);
        let mut limit = || (random.u8(..4) == 0).then(|| random.usize(..30 * GIB));
        let limits = Limits { memory: limit(), gpu_memory: limit(), ..Limits::default() };
        let devices = limits.select_devices(random.usize(GIB..48 * GIB), &cards).unwrap();
        let (model, wanted) = (Footprint::in_catalog(quant), random.usize(1..300_000));
        let layout = devices.lay_out(&model.needs, wanted.min(AGENT_CONTEXT), wanted);
        if layout.window == 0 {
            continue;
        }
        assert!(layout.window <= wanted && layout.shares[1..].iter().all(|it| it.layers > 0));
        assert!(layout.shares.iter().all(|it| it.memory_bytes <= it.device.capacity), "{layout:?}");
        assert!(layout.sum(|it| it.memory_bytes) <= limits.memory.unwrap_or(usize::MAX));
        if !layout.is_split() {
            continue;
        }
        splits += 1;
        // Embedding tables stay in the file, and a few small vectors serve several layers.
        let on_host = Limits { devices: "cpu".parse().unwrap(), ..Limits::default() };
        let whole = on_host.select_devices(1 << 40, &[]).unwrap().lay_out(&model.needs, 1, 1);
        let held = layout.sum(|it| it.weight_bytes + it.paged_bytes);
        let repeated = held.checked_sub(whole.main().weight_bytes);
        assert!(repeated.is_some_and(|bytes| bytes < 1 << 20), "{layout:?}");
    }
    assert!(splits > 100, "{splits}");
}

#[test]
fn a_window_that_was_told_is_kept_and_slows_nothing_until_it_is_used() {
    let needs = &Footprint::in_catalog(look_up("qwen3.6-27b").unwrap().1).needs;
    let devices = |list: &str, free| {
        let gpu = DeviceMemory { free, ..DeviceMemory::gpu(Backend::Vulkan, 0, 24 * GIB, false) };
        let limits = Limits { devices: list.parse().unwrap(), ..Limits::default() };
        limits.select_devices(32 * GIB, &[gpu]).unwrap()
    };
    let told = devices("auto", 24 * GIB).lay_out(needs, AGENT_CONTEXT, 1 << 18).window;
    let crowded = devices("auto", 22 * GIB);
    let eager = crowded.lay_out_for_window(needs, told).unwrap();
    let lazy = crowded.lay_out_lazily(needs, AGENT_CONTEXT, told).unwrap();
    assert!(eager.is_split() && !lazy.is_split() && told > AGENT_CONTEXT, "{lazy:?}");
    assert_eq!((eager.window, lazy.window, lazy.context_bytes), (told, told, eager.context_bytes));
    assert!(devices("vulkan", 22 * GIB).lay_out_lazily(needs, AGENT_CONTEXT, told).is_none());
}

#[test]
fn a_large_gpu_with_little_free_is_planned_like_a_small_one() {
    let needs = &Footprint::in_catalog(look_up("qwen3.6-35b-a3b").unwrap().1).needs;
    for free in [8, 12, 16] {
        let gpu = DeviceMemory {
            free: free * GIB,
            ..DeviceMemory::gpu(Backend::Cuda, 0, 80 * GIB, false)
        };
        let devices = Limits::default().select_devices(64 * GIB, &[gpu]).unwrap();
        let layout = devices.lay_out(needs, AGENT_CONTEXT, AGENT_CONTEXT);
        assert!(layout.is_split() && layout.window == AGENT_CONTEXT, "{layout:?}");
        assert_eq!(layout.key(), lay_out("qwen3.6-35b-a3b", "auto", 64, &[free]).key());
    }
}
