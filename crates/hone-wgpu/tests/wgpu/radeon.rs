//! The kernels in AMD's compiler, which Mesa runs without a card for the chip that
//! `RADV_FORCE_FAMILY` names. `tools/gpu/compilers.sh all` runs this for RDNA 2, 3 and 4.
//!
//! wgpu cannot open a device that has no memory, so this asks Vulkan itself.
#![allow(unsafe_code)]

use ash::{khr, vk};
use hone_wgpu::{Chip, Feature, Variant, to_spirv};
use naga::valid::Capabilities;

use crate::models::{self, RADEON, candidates, check_each, defaults};

/// It lives as long as the process.
struct Compiler {
    _library: ash::Entry,
    device: ash::Device,
    executables: khr::pipeline_executable_properties::Device,
    layout: vk::PipelineLayout,
    chip: Chip,
}

impl Compiler {
    fn open() -> Self {
        // SAFETY: each description is whole, and outlives the call that takes it.
        unsafe {
            let library = ash::Entry::load().expect("Vulkan's loader");
            let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
            let info = vk::InstanceCreateInfo::default().application_info(&application);
            let instance = library.create_instance(&info, None).unwrap();
            let card = instance.enumerate_physical_devices().unwrap()[0];
            let properties = instance.get_physical_device_properties(card);
            let name = properties.device_name_as_c_str().unwrap().to_string_lossy();
            assert!(name.contains("RADV"), "{name} is not AMD's: run tools/gpu/compilers.sh");
            let offered = instance.enumerate_device_extension_properties(card).unwrap();
            let has_matrices = offered
                .iter()
                .any(|it| it.extension_name_as_c_str() == Ok(khr::cooperative_matrix::NAME));
            println!("{name}, {} matrices", if has_matrices { "with" } else { "without" });

            let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
            let extensions = [khr::pipeline_executable_properties::NAME.as_ptr()];
            let as_wgpu = vk::PhysicalDeviceFeatures::default().robust_buffer_access(true);
            let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues);
            let info = info.enabled_extension_names(&extensions).enabled_features(&as_wgpu);
            let device = instance.create_device(card, &info, None).unwrap();

            let bindings = [0, 1, 2].map(|number| {
                let binding = vk::DescriptorSetLayoutBinding::default().binding(number);
                let binding = binding.descriptor_type(vk::DescriptorType::STORAGE_BUFFER);
                binding.descriptor_count(1).stage_flags(vk::ShaderStageFlags::COMPUTE)
            });
            let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let groups = [device.create_descriptor_set_layout(&info, None).unwrap(); 2];
            let range = vk::PushConstantRange::default().stage_flags(vk::ShaderStageFlags::COMPUTE);
            let ranges = [range.size(128)];
            let info = vk::PipelineLayoutCreateInfo::default().set_layouts(&groups);
            let layout = device.create_pipeline_layout(&info.push_constant_ranges(&ranges), None);
            Self {
                executables: khr::pipeline_executable_properties::Device::new(&instance, &device),
                chip: if has_matrices { RADEON } else { RADEON.without(Feature::Matrices) },
                layout: layout.unwrap(),
                device,
                _library: library,
            }
        }
    }

    /// The compiler's own listing, once it has decided what to spill. It is empty for a kernel that
    /// keeps nothing in memory, since a listing takes longer than compiling.
    fn compile(&self, source: &str, subgroup_size: Option<usize>) -> Result<String, String> {
        use vk::PipelineCreateFlags as Flags;
        let code = to_spirv(source, Capabilities::all())?;
        let mut size = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default()
            .required_subgroup_size(subgroup_size.unwrap_or(0) as u32);
        // SAFETY: naga has validated the code, and each result has room for the length it is given.
        unsafe {
            let info = vk::ShaderModuleCreateInfo::default().code(&code);
            let module = self.device.create_shader_module(&info, None).unwrap();
            let stage = vk::PipelineShaderStageCreateInfo::default().module(module).name(c"main");
            let stage = stage.stage(vk::ShaderStageFlags::COMPUTE);
            let stage = if subgroup_size.is_some() { stage.push_next(&mut size) } else { stage };
            let create = |flags| {
                let info = vk::ComputePipelineCreateInfo::default().stage(stage).flags(flags);
                let (cache, infos) = (vk::PipelineCache::null(), [info.layout(self.layout)]);
                let created = self.device.create_compute_pipelines(cache, &infos, None);
                let pipeline = created.map_err(|(_, error)| error.to_string())?[0];
                Ok::<_, String>(vk::PipelineExecutableInfoKHR::default().pipeline(pipeline))
            };
            let executable = create(Flags::CAPTURE_STATISTICS_KHR)?;
            let statistics = self.executables.get_pipeline_executable_statistics(&executable);
            let is_scratch =
                |it: &vk::PipelineExecutableStatisticKHR| it.name_as_c_str() == Ok(c"Scratch size");
            let scratch = statistics.unwrap().into_iter().find(is_scratch).expect("RADV tells");
            self.device.destroy_pipeline(executable.pipeline, None);
            if scratch.value.u64 == 0 {
                return Ok(String::new());
            }

            let executable = create(Flags::CAPTURE_INTERNAL_REPRESENTATIONS_KHR)?;
            let (mut listing, mut count) = (vec![0; 64 << 20], 2);
            let mut listings = [vk::PipelineExecutableInternalRepresentationKHR::default(); 2];
            listings[1] = listings[1].data(&mut listing);
            let get = self.executables.fp().get_pipeline_executable_internal_representations_khr;
            let _ = get(self.device.handle(), &executable, &mut count, listings.as_mut_ptr());
            let listing = std::ffi::CStr::from_bytes_until_nul(&listing).unwrap().to_string_lossy();
            assert!(listing.starts_with("After Spilling") && listing.contains("scratch_"));
            Ok(listing.into())
        }
    }

    fn check_for_spills(&self, source: &str) -> Result<(), String> {
        let (mut depth, mut accesses) = (0, 0);
        for line in self.compile(source, None)?.lines() {
            depth +=
                i32::from(line.contains("loop-header")) - i32::from(line.contains("loop-exit"));
            accesses += usize::from(depth > 0 && line.contains("scratch_"));
        }
        if accesses == 0 { Ok(()) } else { Err(format!("{accesses} spills and reloads in loops")) }
    }

    fn check_defaults(&self, models: &models::Models) {
        check_each(defaults(models, self.chip), |it| self.check_for_spills(&it.source()));
    }
}

#[test]
#[ignore = "needs Mesa's RADV"]
fn defaults_compile_without_spills() {
    Compiler::open().check_defaults(&models::flagship());
}

#[test]
#[ignore = "needs Mesa's RADV"]
fn a_planted_spill_is_found() {
    let kernel = |sums: usize| {
        let each = |line: &dyn Fn(usize) -> String| String::from_iter((0..sums).map(line));
        format!(
            "@group(0) @binding(1) var<storage, read_write> x: array<vec4f>;
            @compute @workgroup_size(64) fn main(@builtin(local_invocation_index) me: u32) {{
                {} for (var i = 0u; i < u32(x[0].x); i++) {{ {} }} {} }}",
            each(&|n| format!("var sum{n} = x[me + {n}u];")),
            each(&|n| format!("sum{n} *= x[i + me];")),
            each(&|n| format!("x[me + {n}u] = sum{n};")),
        )
    };
    let compiler = Compiler::open();
    compiler.check_for_spills(&kernel(40)).unwrap();
    assert!(compiler.check_for_spills(&kernel(70)).unwrap_err().contains("spills"));
}

#[test]
#[ignore = "needs Mesa's RADV, and takes minutes"]
fn thorough_defaults_of_every_model_compile_without_spills() {
    Compiler::open().check_defaults(&models::all());
}

/// Among them are subgroups of 32 and 64, and tiles without matrices. The tuner drops what spills.
#[test]
#[ignore = "needs Mesa's RADV, and takes minutes"]
fn thorough_candidates_compile() {
    let compiler = Compiler::open();
    let all = candidates(&models::flagship(), compiler.chip);
    assert!([32, 64].iter().all(|&size| all.iter().any(|it| it.subgroup_size() == Some(size))));
    check_each(all, |it: &Variant| compiler.compile(&it.source(), it.subgroup_size()).map(drop));
}
