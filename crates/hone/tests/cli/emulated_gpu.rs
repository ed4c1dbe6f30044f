//! hone on the emulated card.

use std::fs;
use std::process::Command;

use crate::rig::{DENSE, Home, Server, completion, tokens};

/// A home with a card of its own.
pub struct Card(pub Home);

impl Card {
    pub fn with(model: &str) -> Self {
        let home = Home::with(&[model]);
        fs::create_dir(home.path("card")).unwrap();
        Self(home)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let needed = ["HONE_EMULATOR", "HONE_NVRTC", "LD_LIBRARY_PATH", "PATH", "VK_DRIVER_FILES"];
        let mut command = self.0.command(arguments);
        command.envs(std::env::vars().filter(|(name, _)| needed.contains(&&**name)));
        command.env("HONE_EMULATOR_CARD", self.0.path("card")).env("GALLIVM_PERF", "nopt");
        command.env("XDG_RUNTIME_DIR", self.0.path(""));
        command
    }

    pub fn serve(&self, flags: &[&str]) -> Server<'_> {
        self.0.serve_with(self.command(&[&["serve", "--port=0"], flags].concat()))
    }
}

pub fn device(server: &Server) -> String {
    server.loaded()[0]["device"].as_str().unwrap().into()
}

#[test]
#[ignore = "needs the emulator"]
fn one_that_lacks_a_kernel_says_so_in_the_load_and_later() {
    let card = Card::with(DENSE);
    fs::write(card.0.path("config.toml"), "device = 'cuda'\ntune = false\ncontext = 1024").unwrap();
    fs::write(card.0.path("hopper_gemm.cu"), "#error planted").unwrap();
    for arguments in [&["run", DENSE, "hi", "--max-tokens=1"][..], &["doctor"]] {
        let output =
            card.command(arguments).env("HONE_CUDA_KERNELS", card.0.path("")).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            output.status.success() && said.contains("card runs without the kernel hopper_gemm"),
            "{said}"
        );
    }
}

#[test]
#[ignore = "needs the emulator"]
fn two_share_a_model_with_the_results_of_one_that_is_opened_twice() {
    let card = Card::with(DENSE);
    // Timings decide how many drafts a step holds, and that changes its rounding.
    card.0.configure("speculation = false");
    let mut request = completion(DENSE, &tokens(1, 20), 4);
    (request["echo"], request["logprobs"]) = (true.into(), 0.into());
    // Unsplit, the GPU would look the tokens up itself, and round their embeddings to f16.
    let [one, two] = ["cuda:0,cuda:0", "cuda:0,cuda:1"].map(|devices| {
        let mut command = card.command(&["serve", "--port=0", "--context=1024", "--disk-cache=0"]);
        command.args(["--device", devices]).env("HONE_EMULATOR_GPUS", "2");
        let server = card.0.serve_with(command);
        let reply = server.post("/v1/completions", &request).json();
        let device = device(&server);
        assert_eq!(device.matches("an emulated card").count(), 2, "{device}");
        assert_eq!(device.contains("cuda:1"), devices.contains("cuda:1"), "{device}");
        reply["choices"][0]["logprobs"].clone()
    });
    assert!(one.is_object() && one == two, "{one}\n{two}");
}

#[test]
#[ignore = "needs the emulator"]
fn a_prompts_opening_is_not_rounded_to_bytes_with_the_rest() {
    let card = Card::with(DENSE);
    let mut command = card.command(&["serve", "--port=0", "--context=1024", "--device=cuda"]);
    // So that small steps take the kernels of large ones.
    command.env("HONE_CUDA_SMS", "1");
    // Unified memory puts the memory guard between the engine and the GPU too.
    command.env("HONE_EMULATOR_INTEGRATED", "1");
    let server = card.0.serve_with(command);
    let [short, long] = [16, 60].map(|len| {
        let mut request = completion(DENSE, &tokens(1, 60)[..len], 0);
        (request["echo"], request["logprobs"]) = (true.into(), 0.into());
        let reply = server.post("/v1/completions", &request).json();
        reply["choices"][0]["logprobs"]["token_logprobs"].as_array().unwrap()[1..16].to_vec()
    });
    assert_eq!(short, long);
}
